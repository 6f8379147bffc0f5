#include "compiler/graph/ir/dynamic_ops.h"

#include <array>

#include "compiler/graph/ir/limits.h"
#include "compiler/graph/ir/verify/rules.h"

namespace canter {
namespace {

struct StaticForm {
  Op dynamic_op;
  Op static_op;
  size_t operands;                   // Those that stay. The rest hold sizes.
  std::array<const char*, 3> lists;  // The attributes that those become; none where they are the result's shape.
};

constexpr StaticForm kStaticForms[] = {
    {Op::DynamicBroadcastInDim, Op::BroadcastInDim, 1, {}},
    {Op::DynamicConv, Op::Convolution, 2, {"padding"}},
    {Op::DynamicGather, Op::Gather, 2, {"slice_sizes"}},
    {Op::DynamicIota, Op::Iota, 0, {}},
    {Op::DynamicPad, Op::Pad, 2, {"edge_padding_low", "edge_padding_high", "interior_padding"}},
    {Op::DynamicReshape, Op::Reshape, 1, {}},
    {Op::RealDynamicSlice, Op::Slice, 1, {"start_indices", "limit_indices", "strides"}},
    {Op::SetDimensionSize, Op::Slice, 1, {}},
};

// Gives up after comparing `budget` nodes.
bool same_formula(Value a, Value b, int& budget) {
  if (a == b) return true;
  const Node& x = *a.node;
  const Node& y = *b.node;
  --budget;
  return budget > 0 && x.op == y.op && x.op != Op::Parameter && x.op < Op::Scatter && x.types == y.types &&
         x.attributes == y.attributes &&
         std::ranges::equal(x.operands, y.operands, [&](Value p, Value q) { return same_formula(p, q, budget); });
}

}  // namespace

bool same_formula(Value a, Value b) {
  int budget = 8 * kMaxRank;
  return same_formula(a, b, budget);
}

void set_result_shape(Node& node, size_t result, const Ints& shape) {
  Type& type = node.types[result];
  rules::require(node, !type.tuple && rules::compatible(type.shape, shape) && !contains(shape, kDynamic),
                 "the sizes {} do not fit {}", shape, type);
  type.shape = shape;
  check_size(type);
}

bool make_static(Node& node, const std::function<const Literal*(Value)>& known) {
  const StaticForm& form = *std::ranges::find(kStaticForms, node.op, &StaticForm::dynamic_op);
  const Values lists(node.operands.begin() + static_cast<int64_t>(form.operands), node.operands.end());
  if (node.op == Op::SetDimensionSize) {
    Ints limit = node.operands[0].shape();
    if (known(lists[0]) == nullptr || contains(limit, kDynamic)) return false;
    limit[node.attributes.integer("dimension")] = known(lists[0])->integer(0);
    node.attributes = {
        {"start_indices", Ints(limit.size(), 0)}, {"limit_indices", limit}, {"strides", Ints(limit.size(), 1)}};
  } else if (form.lists[0] != nullptr) {
    if (!std::ranges::all_of(lists, known)) return false;
    for (size_t i = 0; i < lists.size(); ++i) node.attributes.set(form.lists[i], known(lists[i])->integers());
  } else if (const Literal* shape = known(lists[0])) {
    set_result_shape(node, 0, shape->integers());
  } else if (!node.type().is_static()) {
    return false;
  }
  node.op = form.static_op;
  node.operands.resize(form.operands);
  return true;
}

}  // namespace canter
