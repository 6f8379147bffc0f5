// What follows from knowing how often a loop runs.
#include <algorithm>
#include <unordered_map>

#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

std::optional<int64_t> small_constant(Value x) {
  const Literal* literal = constant_of(x);
  if (literal == nullptr || !is_integer(x.dtype()) || std::abs(literal->real(0)) > 0x1p40) return std::nullopt;
  return literal->integer(0);
}

// A value that is `first` in a loop's first trip, and grows by `step` in each.
struct Progression {
  int64_t first;
  int64_t step;
};

struct Counter {
  Value parameter;  // Of the loop's body.
  Progression values;
  int64_t trips;
};

// For a loop that adds a constant to a counter while it is below another.
std::optional<Counter> counter_of(const Node& loop) {
  const Region& condition = loop.regions[0];
  const Node& test = *condition.results[0].node;
  if (test.op != Op::Compare || test.attributes.text("comparison_direction") != "LT") return std::nullopt;
  if (std::ranges::any_of(condition.nodes, [](const Node* node) { return has_side_effects(*node); }))
    return std::nullopt;
  const auto carry =
      static_cast<size_t>(std::ranges::find(condition.parameters, test.operands[0]) - condition.parameters.begin());
  if (carry == condition.parameters.size()) return std::nullopt;

  const Node& next = *loop.regions[1].results[carry].node;
  const Value counter = loop.regions[1].parameters[carry];
  if (next.op != Op::Add || std::ranges::count(next.operands, counter) != 1) return std::nullopt;
  const std::optional<int64_t> step = small_constant(next.operands[next.operands[0] == counter ? 1 : 0]);
  const std::optional<int64_t> start = small_constant(loop.operands[carry]);
  const std::optional<int64_t> limit = small_constant(test.operands[1]);
  if (!step || !start || !limit || *step <= 0) return std::nullopt;
  const int64_t trips = std::max<int64_t>((*limit - *start + *step - 1) / *step, 0);
  const bool wraps = bit_width(counter.dtype()) < 64 && *start + trips * *step > integer_range(counter.dtype()).second;
  return wraps ? std::nullopt : std::optional(Counter{counter, {*start, *step}, trips});
}

std::optional<Progression> progression_of(Value x, const Counter& counter, int depth = 4) {
  if (x == counter.parameter) return counter.values;
  if (const std::optional<int64_t> constant = small_constant(x)) return Progression{*constant, 0};
  if (depth == 0 || (x.node->op != Op::Add && x.node->op != Op::Subtract)) return std::nullopt;
  const std::optional<Progression> a = progression_of(x.node->operands[0], counter, depth - 1);
  const std::optional<Progression> b = progression_of(x.node->operands[1], counter, depth - 1);
  if (!a || !b) return std::nullopt;
  const int sign = x.node->op == Op::Add ? 1 : -1;
  return Progression{a->first + sign * b->first, a->step + sign * b->step};
}

// Whether the trips, between them, replace every row of the update's operand.
bool replaces_every_row(const Node& update, const Counter& counter) {
  Ints row = update.type().shape;
  if (row.empty() || std::exchange(row[0], 1) != counter.trips || update.operands[1].shape() != row) return false;
  const Value start = update.operands[2];
  const std::optional<Progression> rows = progression_of(start, counter);
  if (!rows || (bit_width(start.dtype()) < 64 && counter.trips > integer_range(start.dtype()).second)) return false;
  return (rows->first == 0 && rows->step == 1) || (rows->first == counter.trips - 1 && rows->step == -1);
}

}  // namespace

void count_trips(Module& module) {
  walk(module.functions[0].body, [](Node& node) {
    const std::optional<Counter> counter = node.op == Op::While ? counter_of(node) : std::nullopt;
    if (counter) node.attributes.set("trips", counter->trips);
  });
}

void skip_overwritten_inits(Module& module) {
  const std::unordered_map<Value, int, ValueHash> uses = count_uses(module.functions[0].body);
  rewrite(module, [&](Builder& builder, Node& loop) -> std::optional<Values> {
    const std::optional<Counter> counter = loop.op == Op::While ? counter_of(loop) : std::nullopt;
    for (size_t i = 0; counter && i < loop.operands.size(); ++i) {
      const Value carry = loop.regions[1].parameters[i];
      const Value next = loop.regions[1].results[i];
      if (next.node->op != Op::DynamicUpdateSlice || next.node->operands[0] != carry) continue;
      const bool is_read = uses.at(carry) > 1 || uses.at(next) > 1 || uses.contains(loop.regions[0].parameters[i]);
      if (!is_read && replaces_every_row(*next.node, *counter)) loop.operands[i] = undefined(builder, carry.type());
    }
    return std::nullopt;
  });
}

}  // namespace canter
