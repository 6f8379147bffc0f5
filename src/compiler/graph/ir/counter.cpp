#include "compiler/graph/ir/counter.h"

#include <algorithm>

namespace canter {
namespace {

std::optional<int64_t> small_constant(Value x) {
  const Literal* literal = constant_of(x);
  if (literal == nullptr || !is_integer(x.dtype()) || std::abs(literal->real(0)) > 0x1p40) return std::nullopt;
  return literal->integer(0);
}

}  // namespace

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

std::optional<Progression> progression_of(Value x, const Counter& counter, int depth) {
  if (x == counter.parameter) return counter.values;
  if (const std::optional<int64_t> constant = small_constant(x)) return Progression{*constant, 0};
  if (depth == 0 || (x.node->op != Op::Add && x.node->op != Op::Subtract)) return std::nullopt;
  const std::optional<Progression> a = progression_of(x.node->operands[0], counter, depth - 1);
  const std::optional<Progression> b = progression_of(x.node->operands[1], counter, depth - 1);
  if (!a || !b) return std::nullopt;
  const int sign = x.node->op == Op::Add ? 1 : -1;
  return Progression{a->first + sign * b->first, a->step + sign * b->step};
}

}  // namespace canter
