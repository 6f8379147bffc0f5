// Masks, and vectors of integers.
#include <algorithm>

#include "compiler/emit/machine/expand.h"
#include "compiler/emit/x86/select/selector.h"
#include "support/error.h"

namespace canter::cpu::x86 {
namespace {

using general::Shift;

bool is_bitwise(Expr node) { return node.is(Kind::And) || node.is(Kind::Or) || node.is(Kind::Xor); }
bool compares_floats(Expr node) { return is_comparison(node) && is_real(node[0]->type); }

Opcode mask_opcode(Kind kind) { return kind == Kind::And ? mask::kAnd : (kind == Kind::Or ? mask::kOr : mask::kXor); }

// Any op on Bools, by And, Or and Xor. With a sign, true is -1.
Expr expand_logic(Expr node) {
  const Expr a = node[0];
  const Expr b = node->args.back();
  switch (node->kind) {
    case Kind::Select: return (a & node[1]) | (~a & b);
    case Kind::Mul:
    case Kind::UMin:
    case Kind::Max: return a & b;
    case Kind::UMax:
    case Kind::Min: return a | b;
    case Kind::Add:
    case Kind::Sub:
    case Kind::Ne: return a ^ b;
    case Kind::Eq: return ~(a ^ b);
    case Kind::ULt: return ~a & b;
    case Kind::ULe: return ~a | b;
    case Kind::Lt: return a & ~b;
    case Kind::Le: return a | ~b;
    default: decline("arithmetic on Bools");
  }
}

// The same op on words.
Expr widen_bytes(Expr node) {
  const auto widen = [&](Expr x) { return node.is(Kind::Sar) ? cast(x, Scalar::I16) : unsigned_cast(x, Scalar::I16); };
  return cast(binary(node->kind, widen(node[0]), widen(node[1])), Scalar::I8);
}

}  // namespace

int predicate_for(Kind comparison) {
  if (comparison == Kind::Eq || comparison == Kind::Ne)
    return comparison == Kind::Eq ? vector::kEqual : vector::kNotEqual;
  return comparison == Kind::Lt || comparison == Kind::ULt ? vector::kLess : vector::kLessOrEqual;
}

// A scalar Bool as a mask. What comes of comparing floats need not pass through a general register.
Register Selector::first_lane_mask(Expr condition) {
  return placement_.once({kMaskTag, condition->id}, condition, [&] {
    if (compares_floats(condition)) return float_comparison(condition);
    if (condition.is(Kind::Const)) return code_.mask_constant(condition->imm);
    if (is_bitwise(condition) && std::ranges::any_of(condition->args, compares_floats))
      return code_.add(mask_opcode(condition->kind), 32,
                       {first_lane_mask(condition[0]), first_lane_mask(condition[1])});
    return code_.add(mask::kFromGeneral, 16, {value(condition)});
  });
}

Register Selector::logic(Expr node) {
  const int lanes = node->lanes;
  if (!is_bitwise(node)) return value(expand_logic(node), lanes);
  if (lanes == 1) return scalar_arithmetic(node);
  if (node.is(Kind::Xor) && node[1].is_constant(1)) return code_.add(mask::kNot, 16, {value(node[0])});
  return code_.add(mask_opcode(node->kind), 32, {value(node[0], lanes), value(node[1], lanes)});
}

Register Selector::vector_select(Expr node) {
  const int lanes = node->lanes;
  const int size = bytes_of(node->type);
  const int width = width_for(size * lanes);
  // x86's own minimum and maximum are just these selects.
  if (const Expr order = node[0]; order.is(Kind::Lt) && is_real(order[0]->type)) {
    const vector::Floats floats = {size, lanes == 1};
    const bool is_min = order[0] == node[1] && order[1] == node[2];
    if (is_min || (order[0] == node[2] && order[1] == node[1]))
      return code_.add(is_min ? floats.min() : floats.max(), width, {value(node[1], lanes), value(node[2], lanes)});
  }
  const Register chosen = lanes > 1 ? value(node[0], lanes) : first_lane_mask(node[0]);
  const Register if_true = value(node[1], lanes);
  if (node[2].is(Kind::Const) && node[2]->imm == 0)
    return code_.add({vector::masked_move(size), width, {if_true}, {}, chosen, /*zeroes=*/true});
  return code_.add({vector::blend(size), width, {value(node[2], lanes), if_true}, {}, chosen});
}

Register Selector::vector_product(Register x, int64_t factor, int size, int width) {
  if (factor == 1) return x;
  if (factor == -1) return code_.add(vector::subtract(size), width, {code_.splat_constant(0, size, width), x});
  if (const auto bits = static_cast<uint64_t>(factor); std::has_single_bit(bits))
    return code_.add(vector::shift_immediate(Shift::Left, size), width, {x}, std::countr_zero(bits));
  return code_.add(vector::multiply(size), width, {x, code_.splat_constant(factor, size, width)});
}

Register Selector::vector_shift(Expr node) {
  const int size = bytes_of(node->type);
  const int width = width_for(size * node->lanes);
  const Shift which = shift_for(node->kind);
  const bool is_constant = node[1].is(Kind::Const);
  if (size == 1 && (!is_constant || which == Shift::Signed)) return value(widen_bytes(node), node->lanes);
  const Register x = value(node[0], node->lanes);
  if (!is_constant) return code_.add(vector::shift(which, size), width, {x, value(node[1], node->lanes)});
  const int64_t bits = node[1]->imm & (8 * size - 1);
  const Register shifted = code_.add(vector::shift_immediate(which, std::max(size, 2)), width, {x}, bits);
  if (size > 1) return shifted;
  const int64_t own_bits = which == Shift::Left ? 0xFF << bits : 0xFF >> bits;
  return code_.add(vector::bit_and(4), width, {shifted, code_.splat_constant(own_bits, 1, width)});
}

Register Selector::vector_integers(Expr node) {
  const int lanes = node->lanes;
  const int size = bytes_of(node[0]->type);
  const int width = width_for(size * lanes);
  const auto binary = [&](Opcode opcode, int immediate = 0) {
    return code_.add(opcode, width, {value(node[0], lanes), value(node[1], lanes)}, immediate);
  };
  if (const int bits = rotation_of(node))
    return code_.add(vector::shift_immediate(Shift::Rotate, size), width, {value(node[0][0])}, bits);
  if (is_comparison(node)) return binary(vector::compare(size, node->kind < Kind::ULt), predicate_for(node->kind));
  switch (node->kind) {
    case Kind::Add: return binary(vector::add(size));
    case Kind::Sub: return binary(vector::subtract(size));
    case Kind::Mul:
      if (size == 1) return value(widen_bytes(node), lanes);
      if (node[1].is(Kind::Const)) return vector_product(value(node[0]), node[1]->imm, size, width);
      return binary(vector::multiply(size));
    case Kind::Min: return binary(vector::min(size));
    case Kind::Max: return binary(vector::max(size));
    case Kind::UMin: return binary(vector::unsigned_min(size));
    case Kind::UMax: return binary(vector::unsigned_max(size));
    case Kind::And: return binary(vector::bit_and(size));
    case Kind::Or: return binary(vector::bit_or(size));
    case Kind::Xor: return binary(vector::bit_xor(size));
    case Kind::Shl:
    case Kind::Shr:
    case Kind::Sar: return vector_shift(node);
    case Kind::Neg: return vector_product(value(node[0]), -1, size, width);
    case Kind::Abs: return code_.add(vector::abs(size), width, {value(node[0])});
    case Kind::Div:
    case Kind::UDiv:
    case Kind::Rem:
    case Kind::URem: decline("the division of a vector of integers");
    case Kind::Popcnt:
    case Kind::Clz: decline("counting the bits of a vector");
    default: fail(ErrorKind::Internal, "no instruction for integer op {}", static_cast<int>(node->kind));
  }
}

Register Selector::sum_quads(Expr node) {
  const int width = width_for(4 * node->lanes);
  const Registers args = values(node->args, node->lanes);
  if (target_.has(kDotU8)) {
    // One long chain would fill the processor's scheduler with instructions that wait.
    Registers sums(args.size() > 8 ? 2 : 1, code_.splat_constant(0, 4, width));
    for (size_t i = 0; i < args.size(); i += 2) {
      Register& sum = sums[i / 2 % sums.size()];
      sum = code_.add(vector::kDotBytes, width, {sum, args[i], args[i + 1]});
    }
    return sums.size() == 1 ? sums[0] : code_.add(vector::add(4), width, {sums[0], sums[1]});
  }
  Register sum = kNoRegister;
  for (size_t i = 0; i < args.size(); i += 2) {
    const Register pairs = code_.add(vector::kMultiplyAddBytes, width, {args[i], args[i + 1]});
    sum = sum == kNoRegister ? pairs : code_.add(vector::add(2), width, {sum, pairs});
  }
  return code_.add(vector::kMultiplyAddWords, width, {sum, code_.splat_constant(1, 2, width)});
}

Register Selector::dot(Expr node) {
  const int width = width_for(4 * node->lanes);
  const DotInstruction instruction = instruction_for(node);
  const Registers args = values(node->args, node->lanes);
  const Register sums = args.size() > 2 ? args[2] : code_.splat_constant(0, 4, width);
  if (instruction == kDotBf16) return code_.add(vector::kDotBf16, width, {sums, args[0], args[1]});
  if (instruction == kDotU8) return code_.add(vector::kDotBytes, width, {sums, args[0], args[1]});
  if (instruction == kDotU8.mirrored()) return code_.add(vector::kDotBytes, width, {sums, args[1], args[0]});
  if (target_.has(kDotU8)) return code_.add(vector::kDotWords, width, {sums, args[0], args[1]});
  return code_.add(vector::add(4), width, {sums, code_.add(vector::kMultiplyAddWords, width, {args[0], args[1]})});
}

}  // namespace canter::cpu::x86
