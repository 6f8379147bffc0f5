#include <cmath>

#include "ir/dimensions.h"
#include "optimize/building.h"
#include "optimize/passes.h"
#include "passes/formula.h"

namespace canter {
namespace {

constexpr int64_t kBlock = 32;
constexpr int64_t kEnoughLines = 8192;  // To keep a GPU busy, with one invocation for each.

// Whether combining with `init` once for each block is the same as doing it once.
bool may_repeat(const Region& combiner, Value init) {
  const Op op = combiner_op(combiner);
  if (op == Op::Maximum || op == Op::Minimum || op == Op::And || op == Op::Or) return true;
  const Literal* value = constant_of(init);
  if (value == nullptr) return false;
  // A formula that starts from an infinity, such as log(exp(a) + exp(b)), is taken at the specification's word.
  if (op == Op::Parameter) return is_formula(combiner) && std::isinf(value->real(0));
  return value->real(0) == (op == Op::Multiply ? 1 : 0);
}

bool is_long(Value x, int64_t dimension) {
  const int64_t length = x.shape()[dimension];
  return length > 4 * kBlock && x.type().size() / length < kEnoughLines;
}

Value scan(Builder& builder, const Region& combiner, Value x, Value init, int64_t dimension) {
  auto in_order = [&](Value lines, int64_t along) {
    const Attributes attributes = {{"dimension", along}, {"reverse", false}};
    return builder.node(Op::Scan, {lines, init}, {lines.type()}, attributes, {copy_region(builder, combiner)})
        ->result();
  };
  if (!is_long(x, dimension)) return in_order(x, dimension);
  const Value blocks = in_order(cut(builder, x, dimension, kBlock, init), dimension + 1);
  const Ints others = other_dimensions(blocks.type().rank(), {dimension + 1});
  Ints shape = pick(blocks.shape(), others);
  const Value totals = builder.reshape(builder.slice_along(blocks, dimension + 1, kBlock - 1, kBlock), shape);
  Ints low(shape.size(), 0);
  Ints high = low;
  std::tie(low[dimension], high[dimension]) = std::pair(1, -1);
  const Value before = builder.pad(scan(builder, combiner, totals, init, dimension), init, low, high);
  shape[dimension] *= kBlock;
  const Value whole = apply_to_tensors(builder, combiner, {builder.broadcast(before, blocks.shape(), others), blocks});
  return builder.slice_along(builder.reshape(whole, shape), dimension, 0, x.shape()[dimension]);
}

}  // namespace

void block_scans(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::Scan) return std::nullopt;
    const int64_t dimension = node.attributes.integer("dimension");
    if (!is_long(node.operands[0], dimension) || !may_repeat(node.regions[0], node.operands[1])) return std::nullopt;
    const Ints reversed = node.attributes.flag("reverse") ? Ints{dimension} : Ints();
    const Value forwards = builder.reverse(node.operands[0], reversed);
    return Values{builder.reverse(scan(builder, node.regions[0], forwards, node.operands[1], dimension), reversed)};
  });
}

}  // namespace canter
