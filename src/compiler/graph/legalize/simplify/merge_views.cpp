#include <algorithm>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/legalize/simplify/rules.h"

namespace canter {
namespace {

void become(Node& node, Op op, Value operand, Attributes attributes = {}) {
  node.op = op;
  node.operands = {operand};
  node.attributes = std::move(attributes);
}

void merge_slices(Node& node, const Node& inner) {
  Ints start = node.attributes.ints("start_indices");
  Ints strides = node.attributes.ints("strides");
  Ints limit(start.size());
  for (size_t i = 0; i < start.size(); ++i) {
    const int64_t step = inner.attributes.ints("strides")[i];
    const int64_t size = node.type().shape[i];
    start[i] = inner.attributes.ints("start_indices")[i] + start[i] * step;
    strides[i] = size == 1 ? 1 : strides[i] * step;
    limit[i] = start[i] + (size - 1) * strides[i] + 1;
  }
  become(node, Op::Slice, inner.operands[0],
         {{"start_indices", start}, {"limit_indices", limit}, {"strides", strides}});
}

// A slice that stays within one part of a concatenation reads that part.
void slice_part(Node& node, const Node& inner) {
  const int64_t dimension = inner.attributes.integer("dimension");
  Ints start = node.attributes.ints("start_indices");
  Ints limit = node.attributes.ints("limit_indices");
  for (Value part : inner.operands) {
    const int64_t size = part.shape()[dimension];
    if (start[dimension] < size) {
      if (limit[dimension] > size) return;
      node.operands[0] = part;
      node.attributes.set("start_indices", std::move(start));
      node.attributes.set("limit_indices", std::move(limit));
      return;
    }
    start[dimension] -= size;
    limit[dimension] -= size;
  }
}

void make_slice_static(Node& node) {
  Ints start;
  Ints limit;
  for (size_t i = 1; i < node.operands.size(); ++i) {
    const Literal* index = constant_of(node.operands[i]);
    if (index == nullptr) return;
    const int64_t size = node.type().shape[i - 1];
    const auto last = static_cast<double>(node.operands[0].shape()[i - 1] - size);
    start.push_back(static_cast<int64_t>(std::clamp(index->real(0), 0.0, last)));
    limit.push_back(start.back() + size);
  }
  become(node, Op::Slice, node.operands[0],
         {{"start_indices", start}, {"limit_indices", limit}, {"strides", Ints(start.size(), 1)}});
}

void merge_with_operand(Node& node) {
  const Node& inner = *node.operands[0].node;
  if (is_fence(inner.op)) return;
  const bool is_scalar_broadcast = inner.op == Op::BroadcastInDim && inner.operands[0].shape().empty();
  if (is_scalar_broadcast) {
    become(node, Op::BroadcastInDim, inner.operands[0], {{"broadcast_dimensions", Ints()}});
  } else if (node.op == Op::Reshape) {
    if (only_reshapes(inner)) node.operands[0] = inner.operands[0];
  } else if (node.op == Op::Slice && inner.op == Op::Concatenate) {
    slice_part(node, inner);
  } else if (node.op == Op::Slice && inner.op == Op::Slice) {
    merge_slices(node, inner);
  } else if (node.op == Op::Transpose && inner.op == Op::Transpose) {
    const char* name = "permutation";
    become(node, node.op, inner.operands[0], {{name, pick(inner.attributes.ints(name), node.attributes.ints(name))}});
  } else if (node.op == Op::BroadcastInDim && inner.op == Op::BroadcastInDim) {
    const char* name = "broadcast_dimensions";
    become(node, node.op, inner.operands[0], {{name, pick(node.attributes.ints(name), inner.attributes.ints(name))}});
  }
}

bool moves_nothing(const Node& node) {
  const auto all_zero = [&](const char* name) {
    return std::ranges::all_of(node.attributes.ints(name), [](int64_t value) { return value == 0; });
  };
  if (node.type() != node.operands[0].type()) return false;
  switch (node.op) {
    case Op::Reshape:
    case Op::Slice:
    case Op::DynamicSlice:
    case Op::Concatenate: return true;
    case Op::BroadcastInDim: return std::ranges::is_sorted(node.attributes.ints("broadcast_dimensions"));
    case Op::Transpose: return std::ranges::is_sorted(node.attributes.ints("permutation"));
    case Op::Reverse:
      return std::ranges::all_of(node.attributes.ints("dimensions"),
                                 [&](int64_t i) { return node.type().shape[i] == 1; });
    case Op::Pad: return all_zero("edge_padding_low") && all_zero("edge_padding_high");
    default: return false;
  }
}

}  // namespace

Value merge_views(Node& node) {
  if (is_fence(node.op)) return {};
  if (node.op == Op::DynamicUpdateSlice && node.operands[1].shape() == node.type().shape) return node.operands[1];
  if (node.op == Op::DynamicSlice) make_slice_static(node);
  if (info(node.op).kind == OpKind::View) merge_with_operand(node);
  return moves_nothing(node) ? node.operands[0] : Value();
}

}  // namespace canter
