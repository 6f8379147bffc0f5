// Sources, elementwise ops and data movement at static places.
#include "compiler/plan/define.h"

#include <algorithm>
#include <map>

#include "compiler/kernel/index.h"
#include "compiler/plan/elementwise.h"

namespace canter::plan {
namespace {

using kernel::Expr;
using kernel::Exprs;

// Evaluates the nodes of a region in place, and leaves the rest to the context around it.
class RegionContext final : public Context {
 public:
  RegionContext(Context& outer, const Region& region, const Exprs& arguments) : outer_(outer) {
    for (size_t i = 0; i < arguments.size(); ++i) scalars_[region.parameters[i].node] = {arguments[i]};
    for (const Node* node : region.nodes) {
      if (node->op != Op::Constant) scalars_[node];
    }
  }

  kernel::Pool& pool() override { return outer_.pool(); }
  Expr nibble(Value bytes, Expr position) override { return outer_.nibble(bytes, position); }
  Expr current(int index, Expr position) override { return outer_.current(index, position); }
  Expr new_var(int64_t extent) override { return outer_.new_var(extent); }

  Expr element(Value value, const Exprs& indices) override {
    const auto found = scalars_.find(value.node);
    if (found == scalars_.end()) return outer_.element(value, indices);
    if (is_always_root(value.node->op)) {
      fail_at(*value.node, ErrorKind::Unsupported, "this op cannot run inside the body of a reduction or scatter");
    }
    if (value.type().size() != 1) return define(*this, *value.node, indices)[value.index];
    if (found->second.empty()) found->second = define(*this, *value.node, Exprs(indices.size(), pool().index(0)));
    return found->second[value.index];
  }

 private:
  Context& outer_;
  std::map<const Node*, Exprs> scalars_;
};

// The place in shape `to` of the element at `indices` in shape `from`. Each run of dimensions with the same size in
// both is mapped by itself, so an index that a pad has moved out of range does not carry into its neighbours.
Exprs reshape_indices(kernel::Pool& pool, const Exprs& indices, const Ints& from, const Ints& to) {
  Exprs place;
  for (auto source = from.begin(), target = to.begin(); target != to.end();) {
    const auto first_source = source;
    const auto first_target = target;
    int64_t source_size = 1;
    int64_t target_size = *target++;
    while (source_size != target_size) {
      if (source_size < target_size) {
        source_size *= *source++;
      } else {
        target_size *= *target++;
      }
    }
    const auto first_index = indices.begin() + (first_source - from.begin());
    const Expr position =
        kernel::flatten(pool, {first_index, first_index + (source - first_source)}, {first_source, source});
    std::ranges::copy(kernel::unflatten(position, {first_target, target}), std::back_inserter(place));
  }
  return place;
}

Expr define_view(Context& context, const Node& node, const Exprs& indices) {
  const Value operand = node.operands[0];
  const Attributes& attributes = node.attributes;
  Exprs inner(operand.shape().size(), context.pool().index(0));
  if (is_fence(node.op)) {
    inner = indices;
  } else if (node.op == Op::Reshape) {
    expect(node.type().size() > 0, "an empty tensor has no element to define");
    inner = reshape_indices(context.pool(), indices, node.type().shape, operand.shape());
  } else if (node.op == Op::BroadcastInDim) {
    const Ints& dimensions = attributes.ints("broadcast_dimensions");
    for (size_t i = 0; i < inner.size(); ++i) {
      if (operand.shape()[i] != 1) inner[i] = indices[dimensions[i]];
    }
  } else if (node.op == Op::Transpose) {
    const Ints& permutation = attributes.ints("permutation");
    for (size_t i = 0; i < inner.size(); ++i) inner[permutation[i]] = indices[i];
  } else if (node.op == Op::Reverse) {
    inner = indices;
    for (int64_t i : attributes.ints("dimensions")) inner[i] = -indices[i] + (operand.shape()[i] - 1);
  } else {
    const Ints& start = attributes.ints("start_indices");
    const Ints& strides = attributes.ints("strides");
    for (size_t i = 0; i < inner.size(); ++i) inner[i] = indices[i] * strides[i] + start[i];
  }
  return context.element(operand, inner);
}

Expr define_pad(Context& context, const Node& node, const Exprs& indices) {
  const Ints& low = node.attributes.ints("edge_padding_low");
  const Ints& high = node.attributes.ints("edge_padding_high");
  const Ints& interior = node.attributes.ints("interior_padding");
  Expr inside = context.pool().boolean(true);
  Exprs inner;
  for (size_t i = 0; i < indices.size(); ++i) {
    inner.push_back(
        undilate(indices[i] - low[i], interior[i] + 1, node.operands[0].shape()[i], low[i] > 0 || high[i] > 0, inside));
  }
  const Expr padding = context.element(node.operands[1], {});
  return inside.is_constant(0) ? padding : select(inside, context.element(node.operands[0], inner), padding);
}

Expr define_concatenate(Context& context, const Node& node, const Exprs& indices) {
  const int64_t dimension = node.attributes.integer("dimension");
  Exprs inner = indices;
  Expr result;
  int64_t start = 0;
  for (const Value& part : node.operands) {
    const int64_t size = part.shape()[dimension];
    const Expr offset = indices[dimension] - start;
    const Expr inside = in_range(offset, size);
    start += size;
    if (inside.is_constant(0)) continue;
    inner[dimension] = size == 1 ? offset.like(0) : offset;
    const Expr element = context.element(part, inner);
    result = result ? select(inside, element, result) : element;
  }
  return result ? result : context.pool().constant(scalar_of(node.type().dtype), 0);
}

Expr define_unpack(Context& context, const Node& node, const Exprs& indices) {
  Expr word = context.nibble(node.operands[0], kernel::flatten(context.pool(), indices, node.type().shape));
  word = is_signed(node.type().dtype) ? signed_shift(word << 28, 28) : word;
  return cast(word, kernel::Scalar::I8);
}

Expr define_one(Context& context, const Node& node, const Exprs& indices) {
  const DType dtype = node.type().dtype;
  switch (node.op) {
    case Op::Constant: return literal_element(context.pool(), node.attributes.literal("value"), 0);
    case Op::Iota: {
      const int64_t dimension = node.attributes.integer("iota_dimension");
      const bool fits = node.type().shape[dimension] <= INT32_MAX && dtype != DType::I64 && dtype != DType::U64;
      const DType counter = fits ? DType::I32 : DType::I64;
      return convert(from_index(indices[dimension], scalar_of(counter)), counter, dtype);
    }
    case Op::Pad: return define_pad(context, node, indices);
    case Op::Concatenate: return define_concatenate(context, node, indices);
    case Op::Unpack: return define_unpack(context, node, indices);
    case Op::DynamicSlice:
    case Op::Gather: return define_indexed_read(context, node, indices);
    default: break;
  }
  if (info(node.op).kind == OpKind::View) return define_view(context, node, indices);
  if (info(node.op).kind != OpKind::Elementwise) fail_at(node, ErrorKind::Internal, "the op has no kernel");
  Exprs operands;
  for (const Value& operand : node.operands) operands.push_back(context.element(operand, indices));
  return apply_elementwise(node, operands);
}

}  // namespace

Expr undilate(Expr place, int64_t dilation, int64_t size, bool padded, Expr& inside) {
  const Expr inner = floor_div(place, dilation);
  inside = inside & in_range(floor_mod(place, dilation), 1);
  if (padded) inside = inside & in_range(inner, size);
  return inner;
}

Exprs define(Context& context, const Node& node, const Exprs& indices) {
  if (node.op == Op::Reduce || node.op == Op::ReduceWindow || is_contraction(node.op)) {
    return define_reduction(context, node, indices);
  }
  return {define_one(context, node, indices)};
}

Exprs apply_region(Context& context, const Region& region, const Exprs& arguments) {
  RegionContext inner(context, region, arguments);
  Exprs results;
  for (const Value& result : region.results) results.push_back(inner.element(result, {}));
  return results;
}

}  // namespace canter::plan
