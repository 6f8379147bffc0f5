#include "compiler/graph/legalize/formula.h"

#include <algorithm>
#include <unordered_map>

namespace canter {

bool is_formula(const Region& region) {
  const auto is_scalar = [](Value value) { return value.shape().empty(); };
  return std::ranges::all_of(region.nodes, [&](const Node* node) {
    return (node->op == Op::Constant || info(node->op).kind == OpKind::Elementwise) && node->type().rank() == 0 &&
           std::ranges::all_of(node->operands, is_scalar);
  });
}

Values apply_to_tensors(Builder& builder, const Region& formula, const Values& arguments) {
  const Ints& shape = arguments[0].shape();
  std::unordered_map<const Node*, Value> wide;
  const auto widen = [&](Value value) {
    const auto found = wide.find(value.node);
    return found != wide.end() ? found->second : builder.broadcast(value, shape, {});
  };
  for (size_t i = 0; i < arguments.size(); ++i) wide[formula.parameters[i].node] = arguments[i];
  for (const Node* node : formula.nodes) {
    const Type type = node->type().with_shape(shape);
    Values operands;
    for (Value operand : node->operands) operands.push_back(widen(operand));
    wide[node] = node->op == Op::Constant ? builder.constant(node->attributes.literal("value").with_type(type))
                                          : builder.op(node->op, std::move(operands), type, node->attributes);
  }
  Values results;
  for (Value result : formula.results) results.push_back(widen(result));
  return results;
}

}  // namespace canter
