#include "compiler/graph/legalize/passes.h"

namespace canter {
namespace {

void convert_to(Builder& builder, Value& value, const Type& element) {
  const Type wanted = element.with_shape(value.shape());
  if (value.type() != wanted) value = builder.op(Op::Convert, {value}, wanted);
}

// Promotion loses nothing, so the selection can look at its elements in their old type.
void promote_selection(Builder& builder, Node& node) {
  const Type old = node.operands[0].type();
  for (Value& operand : node.operands) convert_to(builder, operand, node.type());
  if (old.dtype == node.type().dtype) return;
  node.regions[0] = builder.region(types_of(node.regions[1].parameters), [&](Builder& body, Values pair) {
    for (Value& element : pair) convert_to(body, element, old);
    return body.inline_region(node.regions[0], pair);
  });
}

// Mixed operands are multiplied in the result's type, or in the wider operand's if the result's would lose bits.
void promote_contraction(Builder& builder, Node& node) {
  const Type& lhs = node.operands[0].type();
  const Type& rhs = node.operands[1].type();
  if (lhs.dtype == rhs.dtype || lhs.quantization || rhs.quantization || node.type().quantization) return;
  DType common = node.type().dtype;
  for (DType dtype : {lhs.dtype, rhs.dtype}) {
    const bool holds_it = !is_complex(common) && (is_float(dtype) || is_complex(dtype) || !is_float(common));
    if (holds_it && bit_width(dtype) > bit_width(common)) common = dtype;
  }
  for (int i : {0, 1}) node.operands[i] = builder.convert(node.operands[i], common);
}

}  // namespace

void promote_operands(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    const size_t count = node.types.size();
    switch (node.op) {
      case Op::Reduce:
      case Op::ReduceWindow:
      case Op::Scatter:
        for (size_t i = 0; i < count; ++i) {
          convert_to(builder, node.operands[i], node.types[i]);
          convert_to(builder, node.operands[node.operands.size() - count + i], node.types[i]);
        }
        break;
      case Op::SelectAndScatter: promote_selection(builder, node); break;
      case Op::DotGeneral:
      case Op::Convolution: promote_contraction(builder, node); break;
      default: break;
    }
    return std::nullopt;
  });
}

}  // namespace canter
