#include "compiler/emit/spirv/expand.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/kernel/floats.h"
#include "compiler/kernel/math.h"
#include "compiler/kernel/portable_math.h"

namespace canter::gpu {
namespace {

using kernel::Expr;
using kernel::Kind;
using kernel::Scalar;

constexpr int64_t kDriversOwn = 1;  // As a node's `imm`.

// Vulkan's minimum and maximum may drop a NaN, and take the zeros as equal.
Expr real_extreme(Kind kind, Expr a, Expr b) {
  const Expr tie = bitcast(kind == Kind::Max ? bits(a) & bits(b) : bits(a) | bits(b), a->type);
  const Expr first = (kind == Kind::Max ? a > b : a < b) | is_nan(a);
  return select(equal(a, b), tie, select(first, a, b));
}

// Vulkan counts the bits of 32-bit words only.
Expr count_by_words(Expr node) {
  const Expr x = node[0];
  const Expr low = unsigned_cast(x, Scalar::I32);
  const Expr count = unary(node->kind, low);
  if (x->type != Scalar::I64) return cast(node.is(Kind::Clz) ? count - (32 - bits_of(x->type)) : count, x->type);
  const Expr high = cast(x >> 32, Scalar::I32);
  const Expr both = unary(node->kind, high) + count;
  return cast(node.is(Kind::Clz) ? select(equal(high, high.like(0)), both, unary(Kind::Clz, high)) : both, x->type);
}

// Mesa 22.3 gets the signed order of a constant and a sign-extended word wrong.
Expr compare_without_sign(Expr node) {
  const Expr top = node[0].like_bits(INT64_MIN);
  return compare(node.is(Kind::Lt) ? Kind::ULt : Kind::ULe, node[0] ^ top, node[1] ^ top);
}

bool is_real_zero(Expr x) { return x.is(Kind::Const) && is_real(x->type) && x.real() == 0; }

// Drivers take a product with a constant zero for zero, and a quotient by it for undefined. Mesa then drops the store.
Expr without_constant_zero(Expr node) {
  const Expr a = node[0];
  const Expr b = node[1];
  if (!is_real_zero(a) && !is_real_zero(b)) return {};
  const Expr nan = a.like(std::numeric_limits<double>::quiet_NaN());
  const Expr zero = bitcast((bits(a) ^ bits(b)) & bits(a.like(-0.0)), a->type);
  if (node.is(Kind::Mul)) {
    const Expr other = is_real_zero(a) ? b : a;
    return select(is_nan(other - other), nan, zero);
  }
  if (is_real_zero(a)) return select(equal(b, a) | is_nan(b), nan, zero);
  return a * a.like(std::copysign(std::numeric_limits<double>::infinity(), b.real()));
}

// a - q * b, where that is small. Without a fused multiply-add, the factors are cut into halves whose products are
// exact.
Expr residual(Expr a, Expr q, Expr b, Division division) {
  if (division == Division::ByReciprocal) return mul_add(-q, b, a);
  const int64_t upper_half = a->type == Scalar::F32 ? -(int64_t{1} << 12) : -(int64_t{1} << 27);
  const Expr q_high = bitcast(bits(q) & upper_half, a->type);
  const Expr b_high = bitcast(bits(b) & upper_half, a->type);
  const Expr q_low = q - q_high;
  const Expr b_low = b - b_high;
  return (((a - q_high * b_high) - q_high * b_low) - q_low * b_high) - q_low * b_low;
}

// That of a smaller number would underflow.
Expr has_residual(Expr size) { return size > size.like(size->type == Scalar::F32 ? 0x1p-78 : 0x1p-916); }

// Zeros, infinities and NaNs are right already.
Expr newton_step(Expr rough, Expr wanted, Expr error, Expr slope) {
  const Expr size = unary(Kind::Abs, wanted);
  return select((unary(Kind::Abs, error) < size) & has_residual(size), mul_add(error, slope, rough), rough);
}

// Most drivers multiply by a rounded reciprocal, so that n / n may be less than 1. One step of Newton's mends that.
Expr corrected_quotient(Expr a, Expr b, Division division) {
  const bool is_single = a->type == Scalar::F32;
  const Expr least_normal = a.like(is_single ? 0x1p-126 : 0x1p-1022);
  const Expr most_invertible = a.like(is_single ? 0x1p126 : 0x1p1022);
  const Expr size = unary(Kind::Abs, b);
  const Expr scale =
      select(size > most_invertible, a.like(0.25), select(size < least_normal, a.like(0x1p64), a.like(1)));
  a = a * scale;
  b = b * scale;
  const Expr rough = drivers_own(Kind::Div, {a, b});
  return newton_step(rough, a, residual(a, rough, b, division), a.like(1) / b);
}

// The same for square roots, so that those of squares are whole. The step overshoots a little, which rounds a root
// that is just below a tie up. Tuckerman's test finds that: x is then at most the product of the two candidates.
Expr corrected_root(Expr x, Division division) {
  const Expr rough = drivers_own(Kind::Sqrt, {x});
  const Expr root = newton_step(rough, x, residual(x, rough, rough, division), x.like(1) / (rough + rough));
  const Expr below = bitcast(bits(root) - 1, x->type);
  return select((residual(x, below, root, division) <= x.like(0)) & has_residual(x), below, root);
}

Expr expand_division(Expr node, Division division) {
  if (const Expr special = without_constant_zero(node)) return special;
  if (!is_real(node->type) || division == Division::Exact || node[0] == node.like(1)) return {};
  return corrected_quotient(node[0], node[1], division);
}

bool is_rounded_to_f16(Expr x) { return x.is(Kind::Cast) && x->type == Scalar::F16; }

// Two numbers that are rounded to f16 and packed are one instruction, on the numbers before their rounding.
Expr expand_pack(Expr node, const GpuFeatures& features) {
  if (node[0]->type == Scalar::F32) return {};
  if (features.float16 && std::ranges::all_of(node->args, is_rounded_to_f16))
    return make(Kind::Pack, Scalar::I32, {node[0][0], node[1][0]});
  Expr word = node.like(0);
  for (int64_t i = 0; i < std::ssize(node->args); ++i)
    word = word | (unsigned_cast(bits(node[i]), Scalar::I32) << (i * bits_of(node[i]->type)));
  return word;
}

// A conversion from an integer runs at a quarter of the speed or less. In the mantissa of a power of two whose last
// place is its own, a nibble only needs that power subtracted.
Expr nibble_as_float(Expr node) {
  const Expr x = node[0];
  if (node->type != Scalar::F32 || x->type != Scalar::I32 || !x.is(Kind::And) || !x[1].is_constant(15)) return {};
  const bool is_shifted = x[0].is(Kind::Shr) && x[0][1].is(Kind::Const);
  const int64_t shift = is_shifted ? x[0][1]->imm : 0;
  const Expr half = (is_shifted ? x[0][0] : x[0]) >> (shift / 16 * 16);
  const Expr power = node.like(std::ldexp(1, 23 - static_cast<int>(shift % 16)));
  return bitcast((half & (int64_t{15} << (shift % 16))) | bits(power), Scalar::F32) - power;
}

// Cutting a word down and widening it again needs no sign in between.
Expr low_bits_of_word(Expr node) {
  const Expr x = node[0];
  const bool is_cut =
      x.is(Kind::Cast) && x[0]->type == Scalar::I32 && (x->type == Scalar::I8 || x->type == Scalar::I16);
  return is_cut && node->type == Scalar::I32 ? x[0] & ((int64_t{1} << bits_of(x->type)) - 1) : Expr();
}

// Without the feature, drivers need not keep the subnormals of f16, or round to it in any one way.
Expr expand_cast(Expr node, const GpuFeatures& features) {
  if (!is_half_cast(node)) return nibble_as_float(node);
  if (features.float16 && node[0]->type == Scalar::F16) return {};
  if (!features.float16 || node->type != Scalar::F16) return expand_half_cast(node);
  return bitcast(cast(make(Kind::Pack, Scalar::I32, {node[0], node[0].like(0)}), Scalar::I16), Scalar::F16);
}

}  // namespace

Expr drivers_own(Kind kind, std::initializer_list<Expr> args) {
  return make(kind, (*args.begin())->type, args, kDriversOwn);
}

Expr expand_for_gpu(Expr node, const Target& target) {
  if (node->kind >= Kind::Add && node->kind <= Kind::Scale && node->imm == kDriversOwn) return {};
  switch (node->kind) {
    case Kind::Math: return kernel::expand_portably(node);
    case Kind::Scale: return kernel::expand_scale(node);
    // Without AVX-512, lavapipe rounds no f64 above 2^24, and drops the sign of a zero.
    case Kind::Floor:
    case Kind::Ceil:
    case Kind::Trunc:
    case Kind::RoundEven: return node->type == Scalar::F64 ? kernel::expand_rounding(node) : Expr();
    case Kind::Cast: return expand_cast(node, target.gpu);
    case Kind::UCast: return is_real(node->type) ? nibble_as_float(node) : low_bits_of_word(node);
    case Kind::Pack: return expand_pack(node, target.gpu);
    case Kind::WideMul: return expand_wide_mul(node);
    case Kind::Mul: return without_constant_zero(node);
    case Kind::Div: return expand_division(node, target.gpu_tuning.division);
    case Kind::Sqrt: {
      const Division division = target.gpu_tuning.division;
      return division == Division::Exact ? Expr() : corrected_root(node[0], division);
    }
    case Kind::Min:
    case Kind::Max: return is_real(node->type) ? real_extreme(node->kind, node[0], node[1]) : Expr();
    case Kind::Lt:
    case Kind::Le: return node[0]->type == Scalar::I64 ? compare_without_sign(node) : Expr();
    case Kind::Popcnt:
    case Kind::Clz: return node->type == Scalar::I32 ? Expr() : count_by_words(node);
    default: return {};
  }
}

}  // namespace canter::gpu
