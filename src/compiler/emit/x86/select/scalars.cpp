// Integers in general registers, and the flags.
#include "compiler/emit/x86/select/selector.h"
#include "support/error.h"

namespace canter::cpu::x86 {
namespace {

using general::Alu;

constexpr Convention kQuotient = {{kNoRegister, kRax, kRdx}, kRax, bit(kRax) | bit(kRdx)};
constexpr Convention kRemainder = {kQuotient.inputs, kRdx, kQuotient.clobbers};

// For a minimum or a maximum, when it is the first operand.
Condition condition_for(Kind kind) {
  switch (kind) {
    case Kind::Eq: return Condition::Equal;
    case Kind::Ne: return Condition::NotEqual;
    case Kind::Le: return Condition::LessOrEqual;
    case Kind::ULe: return Condition::BelowOrEqual;
    case Kind::Max: return Condition::Greater;
    case Kind::UMax: return Condition::AboveOrEqual;
    case Kind::ULt:
    case Kind::UMin: return Condition::Below;
    default: return Condition::Less;
  }
}

bool sets_flags(Expr node) {
  if (node.is(Kind::InRange)) return true;
  return is_comparison(node) && !is_real(node[0]->type) && node[0]->type != Scalar::Bool;
}

}  // namespace

int rotation_of(Expr node) {
  if (!node.is(Kind::Or) || bits_of(node->type) < 32) return 0;
  const Expr left = node[node[0].is(Kind::Shl) ? 0 : 1];
  const Expr right = node[node[0].is(Kind::Shl) ? 1 : 0];
  const bool turns = left.is(Kind::Shl) && right.is(Kind::Shr) && left[0] == right[0] && left[1].is(Kind::Const) &&
                     right[1].is_constant(bits_of(node->type) - left[1]->imm);
  return turns ? static_cast<int>(left[1]->imm) : 0;
}

general::Shift shift_for(Kind kind) {
  if (kind == Kind::Shl) return general::Shift::Left;
  return kind == Kind::Shr ? general::Shift::Right : general::Shift::Signed;
}

// It lacks its first input. Sign extension keeps the order of unsigned numbers too.
Instruction Selector::comparison_with(Expr right) {
  const int width = general_width(right->type);
  if (right.is(Kind::Const) && fits_immediate(right->imm))
    return {.opcode = general::kCmpImmediate, .width = width, .immediate = static_cast<int32_t>(right->imm)};
  return {general::kCmp, width, {kNoRegister, extended(right, /*is_signed=*/true)}};
}

Selector::Test Selector::compare(Expr left, Expr right, Condition holds) {
  const Register first = extended(left, /*is_signed=*/true);
  Test test = {comparison_with(right), holds};
  test.comparison.inputs[0] = first;
  return test;
}

Selector::Test Selector::test(Expr condition) {
  if (!sets_flags(condition) || !is_computed_here(condition))
    return {{general::kCmpImmediate, 4, {value(condition)}}, Condition::NotEqual};
  if (condition.is(Kind::InRange)) return compare(condition[0], pool_.index(condition->imm), Condition::Below);
  return compare(condition[0], condition[1], condition_for(condition->kind));
}

Selector::Test Selector::any_of(Register chosen, int lanes) {
  const int bits = std::max(static_cast<int>(std::bit_ceil(static_cast<unsigned>(lanes))), 8);
  if (bits != lanes) chosen = code_.add(mask::kAnd, 32, {chosen, code_.mask_constant(low_bits(lanes))});
  return {{mask::or_test(bits), 16, {chosen, chosen}}, Condition::NotEqual};
}

Register Selector::choose(const Test& test, int width, Register if_true, Register if_false) {
  return code_.add_after(test.comparison, {general::cmov(test.holds), width, {if_false, if_true}});
}

Register Selector::truth_of(const Test& test) {
  return code_.add(general::movzx(1), 4, {code_.add_after(test.comparison, {general::set(test.holds), 4})});
}

// With at least 32 bits that count.
Register Selector::extended(Expr integer, bool is_signed) {
  const int size = bytes_of(integer->type);
  if (size >= 4 || (is_signed && integer.is(Kind::Const))) return value(integer);
  return code_.add(is_signed ? general::movsx(size) : general::movzx(size), 4, {value(integer)});
}

Register Selector::alu(Alu which, int width, Register left, int64_t right) {
  if (fits_immediate(right)) return code_.add(general::alu_immediate(which), width, {left}, right);
  return code_.add(general::alu(which), width, {left, code_.general_constant(right)});
}

Register Selector::divide(int width, Register dividend, Register divisor, bool is_signed, bool gives_remainder) {
  const Register upper =
      is_signed ? code_.add(general::shift_immediate(general::Shift::Signed), width, {dividend}, 8 * width - 1)
                : code_.general_constant(0);
  return code_.add({.opcode = is_signed ? general::kIdiv : general::kDiv,
                    .width = width,
                    .inputs = {divisor, dividend, upper},
                    .convention = gives_remainder ? &kRemainder : &kQuotient});
}

Register Selector::scalar_division(Expr node) {
  const bool is_signed = node.is(Kind::Div) || node.is(Kind::Rem);
  const Expr one = node.like_bits(1);
  const Expr traps = is_signed ? kernel::compare(Kind::ULe, node[1] + one, one) : equal(node[1], node.like_bits(0));
  const Register dividend = extended(node[0], is_signed);
  const Register divisor = extended(select(traps, one, node[1]), is_signed);
  return divide(general_width(node->type), dividend, divisor, is_signed, node.is(Kind::Rem) || node.is(Kind::URem));
}

Register Selector::scalar_shift(Expr node) {
  const int width = general_width(node->type);
  const Register x = node.is(Kind::Shl) ? value(node[0]) : extended(node[0], node.is(Kind::Sar));
  if (node[1].is(Kind::Const))
    return code_.add(general::shift_immediate(shift_for(node->kind)), width, {x}, node[1]->imm);
  return code_.add(general::shift(shift_for(node->kind)), width, {x, value(node[1])});
}

Register Selector::scalar_arithmetic(Expr node) {
  const int width = general_width(node->type);
  const auto with_alu = [&](Alu which) {
    const Register left = value(node[0]);
    if (node[1].is(Kind::Const)) return alu(which, width, left, node[1]->imm);
    return code_.add(general::alu(which), width, {left, value(node[1])});
  };
  if (const int bits = rotation_of(node))
    return code_.add(general::shift_immediate(general::Shift::Rotate), width, {value(node[0][0])}, bits);
  if (sets_flags(node)) return truth_of(test(node));
  switch (node->kind) {
    case Kind::Add: return with_alu(Alu::Add);
    case Kind::Sub: return with_alu(Alu::Sub);
    case Kind::And: return with_alu(Alu::And);
    case Kind::Or: return with_alu(Alu::Or);
    case Kind::Xor: return with_alu(Alu::Xor);
    case Kind::Mul: return code_.add(general::kImul, width, {value(node[0]), value(node[1])});
    case Kind::Div:
    case Kind::UDiv:
    case Kind::Rem:
    case Kind::URem: return scalar_division(node);
    case Kind::Min:
    case Kind::Max:
    case Kind::UMin:
    case Kind::UMax: {
      const Registers args = values(node->args, 1);
      return choose(compare(node[0], node[1], !condition_for(node->kind)), width, args[1], args[0]);
    }
    case Kind::Shl:
    case Kind::Shr:
    case Kind::Sar: return scalar_shift(node);
    case Kind::Neg: return code_.add(general::kNeg, width, {value(node[0])});
    case Kind::Abs: return value(select(node[0] < node.like_bits(0), -node[0], node[0]));
    case Kind::Popcnt: return code_.add(general::kPopcnt, width, {extended(node[0], /*is_signed=*/false)});
    case Kind::Clz: {
      const Register zeros = code_.add(general::kLzcnt, width, {extended(node[0], /*is_signed=*/false)});
      return alu(Alu::Sub, width, zeros, 8 * width - bits_of(node->type));
    }
    case Kind::Select: {
      const Registers args = values(node->args.subspan(1), 1);
      return choose(test(node[0]), width, args[0], args[1]);
    }
    default: fail(ErrorKind::Internal, "no instruction for integer op {}", static_cast<int>(node->kind));
  }
}

}  // namespace canter::cpu::x86
