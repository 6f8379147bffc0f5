#include <unordered_map>

#include "compiler/graph/ir/counter.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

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
