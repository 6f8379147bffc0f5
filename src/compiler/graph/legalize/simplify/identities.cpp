#include <cmath>

#include "compiler/graph/legalize/simplify/rules.h"

namespace canter {
namespace {

// Whether every element is `number`, with the same sign if that is a float zero.
bool is_splat_of(Value value, double number) {
  const Literal* literal = constant_of(value);
  if (literal == nullptr || !literal->is_splat() || is_complex(value.dtype()) || literal->real(0) != number)
    return false;
  return !is_float(value.dtype()) || std::signbit(literal->real(0)) == std::signbit(number);
}

Value unless_neutral(const Node& node, double neutral, bool commutes) {
  if (is_splat_of(node.operands[1], neutral)) return node.operands[0];
  return commutes && is_splat_of(node.operands[0], neutral) ? node.operands[1] : Value();
}

Value logical(const Node& node, double neutral) {
  if (node.operands[0] == node.operands[1]) return node.operands[0];
  if (node.type().dtype != DType::Bool) return node.op == Op::Or ? unless_neutral(node, 0, true) : Value();
  for (Value operand : node.operands) {
    if (is_splat_of(operand, 1 - neutral)) return operand;
  }
  return unless_neutral(node, neutral, true);
}

// Whether it converts integers to a float type that has all of their values.
bool holds_small_integers(const Node& node) {
  if (node.op != Op::Convert || !is_integer(node.operands[0].dtype())) return false;
  return is_float(node.type().dtype) && bit_width(node.type().dtype) >= 16 && bit_width(node.operands[0].dtype()) <= 8;
}

}  // namespace

Value apply_identities(Node& node) {
  const Values& operands = node.operands;
  switch (node.op) {
    case Op::Add: return unless_neutral(node, -0.0, true);
    case Op::Subtract:
    case Op::ShiftLeft:
    case Op::ShiftRightArithmetic:
    case Op::ShiftRightLogical: return unless_neutral(node, 0, false);
    case Op::Multiply: return unless_neutral(node, 1, true);
    case Op::Divide: return unless_neutral(node, 1, false);
    case Op::Xor: return unless_neutral(node, 0, true);
    case Op::And: return logical(node, 1);
    case Op::Or: return logical(node, 0);
    case Op::Not: return operands[0].node->op == Op::Not ? operands[0].node->operands[0] : Value();
    case Op::Select:
      if (is_splat_of(operands[0], 0)) return operands[2];
      return is_splat_of(operands[0], 1) || operands[1] == operands[2] ? operands[1] : Value();
    case Op::BitcastConvert:
      if (operands[0].node->op == Op::BitcastConvert && operands[0].shape() == node.type().shape)
        node.operands = operands[0].node->operands;
      return operands[0].dtype() == node.type().dtype ? operands[0] : Value();
    case Op::Convert:
      if (is_float(node.type().dtype) && holds_small_integers(*operands[0].node))
        node.operands = operands[0].node->operands;
      return operands[0].dtype() == node.type().dtype ? operands[0] : Value();
    default: return {};
  }
}

}  // namespace canter
