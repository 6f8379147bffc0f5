// A scan in blocks: each block is scanned from the init, the blocks' totals are scanned in the same way, and each block
// is then combined with the total before it. Blocks run side by side, and rounding errors grow as in a pairwise sum.
#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/legalize/formula.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/combiners.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

constexpr int64_t kBlock = 32;
constexpr int64_t kLongestInOrder = 4 * kBlock;

Values each(Values values, const std::function<Value(Value, size_t)>& change) {
  for (size_t i = 0; i < values.size(); ++i) values[i] = change(values[i], i);
  return values;
}

Values scan(Builder& builder, const Region& combiner, const Values& inputs, const Values& inits, int64_t dimension) {
  const auto in_order = [&](Values operands, int64_t along) {
    const std::vector<Type> types = types_of(operands);
    operands.insert(operands.end(), inits.begin(), inits.end());
    const Attributes attributes = {{"dimension", along}, {"reverse", false}};
    return builder.node(Op::Scan, operands, types, attributes, {copy_region(builder, combiner)})->results();
  };
  const int64_t length = inputs[0].shape()[dimension];
  if (length <= kLongestInOrder) return in_order(inputs, dimension);

  const Values blocks = in_order(
      each(inputs, [&](Value x, size_t i) { return cut(builder, x, dimension, kBlock, inits[i]); }), dimension + 1);
  const Ints& blocked_shape = blocks[0].shape();
  const Ints others = other_dimensions(std::ssize(blocked_shape), {dimension + 1});
  Ints shape = pick(blocked_shape, others);
  const Values totals = each(blocks, [&](Value x, size_t) {
    return builder.reshape(builder.slice_along(x, dimension + 1, kBlock - 1, kBlock), shape);
  });
  Values arguments = each(scan(builder, combiner, totals, inits, dimension), [&](Value x, size_t i) {
    return builder.broadcast(pad_along(builder, x, inits[i], dimension, 1, -1), blocked_shape, others);
  });
  arguments.insert(arguments.end(), blocks.begin(), blocks.end());
  shape[dimension] *= kBlock;
  return each(apply_to_tensors(builder, combiner, arguments),
              [&](Value x, size_t) { return builder.slice_along(builder.reshape(x, shape), dimension, 0, length); });
}

void block_where(Module& module, const std::function<bool(const Node&)>& wanted) {
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::Scan) return std::nullopt;
    const int64_t dimension = node.attributes.integer("dimension");
    if (node.type().shape[dimension] <= kLongestInOrder || !wanted(node)) return std::nullopt;
    const Ints reversed = node.attributes.flag("reverse") ? Ints{dimension} : Ints();
    const auto flip = [&](Value x, size_t) { return builder.reverse(x, reversed); };
    const auto middle = node.operands.begin() + std::ssize(node.types);
    const Values inputs = each({node.operands.begin(), middle}, flip);
    return each(scan(builder, node.regions[0], inputs, {middle, node.operands.end()}, dimension), flip);
  });
}

// Whether gpu/scan.h takes it as it is.
bool is_line_scan(const Node& node, Op op) {
  const Ints& shape = node.type().shape;
  const DType dtype = node.type().dtype;
  const bool is_contiguous = product(Ints(shape.begin() + node.attributes.integer("dimension") + 1, shape.end())) == 1;
  if (is_float(dtype)) return is_contiguous && bit_width(dtype) >= 32 && op != Op::Multiply;
  return is_contiguous && dtype != DType::Bool && bit_width(dtype) >= 8;
}

}  // namespace

void block_formula_scans(Module& module) { block_where(module, is_associative_formula); }

void block_scans_of_few_lines(Module& module, int64_t busy_lines) {
  block_where(module, [&](const Node& node) {
    const int64_t lines = node.type().size() / node.type().shape[node.attributes.integer("dimension")];
    const Op op = combiner_op(node.regions[0]);
    return lines < busy_lines && op != Op::Parameter && may_repeat(op, node.operands[1]) && !is_line_scan(node, op);
  });
}

}  // namespace canter
