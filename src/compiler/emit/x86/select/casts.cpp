// Casts. Those of scalars to or from floats are done in the first lane of a vector.
#include "compiler/emit/machine/expand.h"
#include "compiler/emit/x86/select/selector.h"
#include "compiler/kernel/floats.h"

namespace canter::cpu::x86 {

Register Selector::in_vector(Expr expr, int lanes) {
  const Register x = value(expr, lanes);
  if (bank_for(expr->type, std::max<int>(expr->lanes, lanes)) == Bank::Vector) return x;
  return code_.add(vector::from_general(general_width(expr->type)), 16, {x});
}

Register Selector::from_vector(Register x, Scalar type, int lanes) {
  return bank_for(type, lanes) == Bank::Vector ? x : code_.add(vector::to_general(general_width(type)), 16, {x});
}

// Integers in a vector, from one size to another.
Register Selector::resize(Register x, int from, int to, int lanes, bool is_signed) {
  if (from == to || (lanes == 1 && to < from)) return x;
  const Opcode opcode = to > from ? vector::widen(from, to, is_signed) : vector::narrow(from, to);
  return code_.add(opcode, width_for(std::max(from, to) * lanes), {x});
}

Register Selector::convert(Expr node) {
  constexpr int kCurrentRounding = 4;
  const bool is_signed = node.is(Kind::Cast);
  const int lanes = node->lanes;
  const int from = bytes_of(node[0]->type);
  const int to = bytes_of(node->type);
  const int width = width_for(std::max(from, to) * lanes);
  const Register x = in_vector(node[0]);
  if (node->type == Scalar::F16) return code_.add(vector::kToF16, width, {x}, kCurrentRounding);
  if (node[0]->type == Scalar::F16) return code_.add(vector::kFromF16, width, {x});
  if (is_real(node[0]->type)) {
    if (is_real(node->type)) return code_.add(vector::float_to_float(from, to), width, {x});
    const int size = std::max(to, 4);
    return resize(code_.add(vector::float_to_integer(from, size, is_signed || to < 4), width, {x}), size, to, lanes,
                  is_signed);
  }
  if (!is_real(node->type)) return resize(x, from, to, lanes, is_signed);
  const int size = std::max(from, 4);
  return code_.add(vector::integer_to_float(size, to, is_signed || from < 4), width,
                   {resize(x, from, size, lanes, is_signed)});
}

Register Selector::cast(Expr node) {
  const Expr x = node[0];
  const bool is_signed = node.is(Kind::Cast);
  const bool is_general = node->lanes == 1 && !is_floating(node->type) && !is_floating(x->type);
  if (node->type == Scalar::Bool) {
    const Expr integer = is_floating(x->type) ? kernel::cast(x, Scalar::I32) : x;
    return value(unequal(integer & 1, integer.like_bits(0)), node->lanes);
  }
  if (x->type == Scalar::Bool) {
    if (is_general && !is_signed) return value(x);
    return value(select(x, node.like(is_signed ? -1 : 1), node.like(0)), node->lanes);
  }
  // Narrowing and widening again only clears the upper bits.
  const bool narrowed =
      (x.is(Kind::Cast) || x.is(Kind::UCast)) && x[0]->type == node->type && bits_of(x->type) < bits_of(node->type);
  if (narrowed && !is_signed && !is_floating(x->type) && !is_floating(node->type))
    return value(x[0] & static_cast<int64_t>(low_bits(bits_of(x->type))), node->lanes);
  if (!is_general) return from_vector(convert(node), node->type, node->lanes);
  const int from = bytes_of(x->type);
  if (bytes_of(node->type) <= from) return value(x);
  return code_.add(is_signed ? general::movsx(from) : general::movzx(from), is_signed ? 8 : 4, {value(x)});
}

// A vector that has a subnormal is rounded in integers, where its lanes are.
Register Selector::narrow_to_bf16(Expr node) {
  const Register x = value(node[0]);
  const Register subnormal = code_.add(vector::kClassify, kVectorBytes, {x}, kSubnormalClass);
  const Register result = code_.variable_from(code_.add(vector::kToBf16, kVectorBytes, {x}));
  const auto mend = [&] {
    Register rounded = kNoRegister;
    in_frame({.code = code_.block(), .is_boundary = true}, [&] { rounded = value(kernel::expand_half_cast(node)); });
    code_.assign(result, code_.add({vector::blend(2), kVectorBytes / 2, {code_.read(result), rounded}, {}, subnormal}));
  };
  only_if(any_of(subnormal, node->lanes), mend, /*is_rare=*/true);
  return code_.read(result);
}

}  // namespace canter::cpu::x86
