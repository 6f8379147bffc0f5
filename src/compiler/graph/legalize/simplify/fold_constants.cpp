#include <algorithm>

#include "compiler/graph/eval/evaluator.h"
#include "compiler/graph/legalize/simplify/rules.h"

namespace canter {
namespace {

constexpr int64_t kMostFoldedElements = 128;  // The evaluator is slow, and compile time matters more than small ops.

bool is_small_and_real(const Type& type) {
  return type.size() > 0 && type.size() <= kMostFoldedElements && !is_complex(type.dtype) && !type.quantization &&
         type.dtype != DType::Token;
}

void become_constant(Node& node, Literal value) {
  node.op = Op::Constant;
  node.operands.clear();
  node.regions.clear();
  node.attributes = {};
  node.attributes.set("value", std::move(value));
}

// An elementwise op on splats, of any size, is the op on one element.
void fold_splats(Node& node) {
  std::vector<Node> inputs(node.operands.size());
  std::vector<Literal> values;
  Node scalar{node.op, node.id, {}, {node.type().with_shape({})}, node.attributes};
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i].types = {node.operands[i].type().with_shape({})};
    scalar.operands.push_back(inputs[i].result());
    values.push_back(constant_of(node.operands[i])->with_type(inputs[i].type()));
  }
  if (is_foldable(scalar)) become_constant(node, evaluate(scalar, values)[0].with_type(node.type()));
}

}  // namespace

bool is_foldable(const Node& node) {
  const OpKind kind = info(node.op).kind;
  if (!is_core(node.op) || node.op >= Op::Scatter || !is_small_and_real(node.type())) {
    const bool is_plain_reduction = node.op == Op::Reduce && node.types.size() == 1 && is_small_and_real(node.type()) &&
                                    node.regions[0].nodes.size() == 1 && is_foldable(*node.regions[0].nodes[0]) &&
                                    node.operands[0].dtype() == node.type().dtype && captured_values(node).empty();
    if (!is_plain_reduction) return false;
  }
  return std::ranges::all_of(node.operands, [&](Value operand) {
    return is_small_and_real(operand.type()) && (kind != OpKind::Elementwise || operand.shape() == node.type().shape);
  });
}

void fold_constants(Node& node) {
  const Literal* first = constant_of(node.operands[0]);
  if (first == nullptr) return;
  const OpKind kind = info(node.op).kind;
  const bool reads_first_only = kind == OpKind::View || node.op == Op::DynamicSlice || node.op == Op::Gather;
  if (node.op == Op::Reshape || is_fence(node.op) || (reads_first_only && first->is_splat())) {
    become_constant(node, first->with_type(node.type()));
    return;
  }
  if (!std::ranges::all_of(node.operands, constant_of)) return;
  const auto is_full_splat = [&](Value x) { return constant_of(x)->is_splat() && x.shape() == node.type().shape; };
  if (kind == OpKind::Elementwise && std::ranges::all_of(node.operands, is_full_splat)) {
    fold_splats(node);
  } else if (is_foldable(node) && (node.op != Op::BroadcastInDim || node.type().size() == first->type().size())) {
    std::vector<Literal> values;
    for (Value operand : node.operands) values.push_back(*constant_of(operand));
    become_constant(node, evaluate(node, values)[0]);
  }
}

}  // namespace canter
