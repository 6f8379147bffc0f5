// Arithmetic on floats, whether scalars or vectors.
#include <cmath>

#include "compiler/emit/x86/select/selector.h"
#include "support/error.h"

namespace canter::cpu::x86 {
namespace {

// The immediates of vrndscale, which then raises no exception.
constexpr int kToEven = 8, kDown = 9, kUp = 10, kToZero = 11;
// That of vrange for the greater operand, where 0 is greater than -0.
constexpr int kGreater = 5;

vector::Floats floats_for(Expr node) { return {bytes_of(node[0]->type), node->lanes == 1}; }
int width_of(Expr node) { return width_for(bytes_of(node[0]->type) * node->lanes); }

}  // namespace

Register Selector::float_comparison(Expr node) {
  return code_.add(floats_for(node).compare(), width_of(node),
                   {value(node[0], node->lanes), value(node[1], node->lanes)}, predicate_for(node->kind));
}

Register Selector::float_extreme(Expr node) {
  const vector::Floats floats = floats_for(node);
  const int width = width_of(node);
  const bool is_max = node.is(Kind::Max);
  const Opcode pick = is_max ? floats.max() : floats.min();
  // A ReLU must turn -0 into 0. A sum is never -0 unless both terms are, and a bias can be mended before the loop.
  if (const Expr sum = node[0]; is_max && node[1] == node.like(0) && sum.is(Kind::Add) && !is_computed_here(sum[1]))
    return code_.add(pick, width, {value(node[1], node->lanes), value(sum[0] + (sum[1] + node[1]), node->lanes)});
  const Expr bound = node[node[0].is(Kind::Const) ? 0 : 1];
  const Register a = value(node[node[0].is(Kind::Const) ? 1 : 0], node->lanes);
  const Register b = value(bound, node->lanes);
  if (bound.is(Kind::Const) && !std::isnan(bound.real())) {
    const bool wins_ties = bound.real() == 0 && std::signbit(bound.real()) != is_max;
    if (!wins_ties) return code_.add(pick, width, {b, a});
    // A ReLU. Adding the zero turns -0 into 0.
    if (is_max) return code_.add(floats.add(), width, {code_.add(pick, width, {b, a}), b});
  }
  // The two orders differ only for zeros of unlike sign and for NaNs, and or-ing keeps both -0 and NaN.
  if (!is_max)
    return code_.add(vector::bit_or(floats.size), width,
                     {code_.add(pick, width, {a, b}), code_.add(pick, width, {b, a})});
  const Register has_nan = code_.add(floats.compare(), width, {a, b}, vector::kUnordered);
  const Register greater = code_.add(floats.range(), width, {a, b}, kGreater);
  return code_.add({vector::blend(floats.size), width, {greater, value(node.like(NAN), node->lanes)}, {}, has_nan});
}

// The instruction overwrites one operand, so that should be one which the next step of the loop does not need.
Register Selector::multiply_add(Expr node) {
  const vector::Floats floats = floats_for(node);
  const Registers args = values(node->args, node->lanes);
  const auto is_fresh = [&](Expr arg) { return arg->lanes == node->lanes && is_computed_here(arg); };
  if (is_fresh(node[2])) return code_.add(floats.add_product(), width_of(node), {args[2], args[0], args[1]});
  const int first = !is_fresh(node[0]) || (is_fresh(node[1]) && node[1]->id > node[0]->id) ? 1 : 0;
  return code_.add(floats.multiply_and_add(), width_of(node), {args[first], args[1 - first], args[2]});
}

Register Selector::float_arithmetic(Expr node) {
  const vector::Floats floats = floats_for(node);
  const int lanes = node->lanes;
  const int width = width_of(node);
  const auto binary = [&](Opcode opcode) {
    return code_.add(opcode, width, {value(node[0], lanes), value(node[1], lanes)});
  };
  const auto rounded = [&](int how) { return code_.add(floats.round(), width, {value(node[0])}, how); };
  const auto with_bits = [&](Opcode opcode, uint64_t bits) {
    return code_.add(opcode, width,
                     {value(node[0]), code_.splat_constant(static_cast<int64_t>(bits), floats.size, width)});
  };
  const uint64_t magnitude = low_bits(8 * floats.size - 1);
  if (is_comparison(node)) {
    if (lanes > 1) return float_comparison(node);
    return alu(general::Alu::And, 4, code_.add(mask::kToGeneral, 16, {first_lane_mask(node)}), 1);
  }
  switch (node->kind) {
    case Kind::Add: return node[1].is(Kind::Neg) ? value(node[0] - node[1][0], lanes) : binary(floats.add());
    case Kind::Sub: return binary(floats.subtract());
    case Kind::Mul: return binary(floats.multiply());
    case Kind::Div: return binary(floats.divide());
    case Kind::Scale: return binary(floats.scale());
    case Kind::Min:
    case Kind::Max: return float_extreme(node);
    case Kind::MulAdd: return multiply_add(node);
    case Kind::Neg: return with_bits(vector::bit_xor(floats.size), ~magnitude);
    case Kind::Abs: return with_bits(vector::bit_and(floats.size), magnitude);
    case Kind::Sqrt:
      return code_.add(floats.sqrt(), width, {value(node[0]), lanes == 1 ? value(node[0]) : kNoRegister});
    case Kind::Floor: return rounded(kDown);
    case Kind::Ceil: return rounded(kUp);
    case Kind::Trunc: return rounded(kToZero);
    case Kind::RoundEven: return rounded(kToEven);
    case Kind::Lookup:
      return code_.add(vector::permute(floats.size), width, {value(node[1], lanes), value(node[0], lanes)});
    default: fail(ErrorKind::Internal, "no instruction for float op {}", static_cast<int>(node->kind));
  }
}

}  // namespace canter::cpu::x86
