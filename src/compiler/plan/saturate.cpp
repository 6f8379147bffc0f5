// Quantising is the epilogue of every layer of an int8 network: clamp(round(relu(x) * scale) + zero, 0, 255). All its
// clamps become the one that the conversion needs anyway, and one addition both rounds and converts.
#include "compiler/plan/saturate.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/plan/elementwise.h"

namespace canter::plan {
namespace {

using kernel::Expr;
using kernel::Kind;
using kernel::Scalar;

constexpr int kDeepest = 8;  // Ops that clamps are moved through.
constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Adding this leaves a small number's nearest integer in the low bits of the sum.
constexpr double kAnchor = 0x1.8p23;

// Stands for `x` brought between two limits. A NaN stays one.
struct Clamped {
  Expr x;
  float lowest = -kInfinity;
  float highest = kInfinity;
};

// What an op does to a limit, if its other operand is a constant with which it never decreases.
std::optional<float> moved_limit(Kind kind, float limit, float constant) {
  switch (kind) {
    case Kind::Max: return std::max(limit, constant);
    case Kind::Min: return std::min(limit, constant);
    case Kind::Add: return limit + constant;
    case Kind::Mul: return constant > 0 ? std::optional(limit * constant) : std::nullopt;
    case Kind::Div: return constant > 0 ? std::optional(limit / constant) : std::nullopt;
    case Kind::RoundEven: return std::nearbyint(limit);
    default: return std::nullopt;
  }
}

// The same F32, with the clamps on the way to it done last.
Clamped with_clamps_last(Expr x, int depth = kDeepest) {
  const bool is_clamp = x.is(Kind::Max) || x.is(Kind::Min);
  if (depth == 0 || x->type != Scalar::F32 || !moved_limit(x->kind, 0, 1)) return {x};
  const size_t varying = is_clamp && x[0].is(Kind::Const) ? 1 : 0;
  const Expr other = x.is(Kind::RoundEven) ? x.like(0) : x[1 - varying];
  if (!other.is(Kind::Const) || !std::isfinite(other.real())) return {x};
  const auto moved = [&](float limit) { return moved_limit(x->kind, limit, static_cast<float>(other.real())); };
  if (!moved(0)) return {x};

  const Clamped inner = with_clamps_last(x[varying], depth - 1);
  Expr unclamped = inner.x;
  if (!is_clamp) unclamped = x.is(Kind::RoundEven) ? unary(x->kind, inner.x) : binary(x->kind, inner.x, other);
  return {unclamped, moved(inner.lowest).value_or(0), moved(inner.highest).value_or(0)};
}

// A NaN gives `for_nan`.
Expr clamp(Expr x, double lowest, double highest, double for_nan) {
  const Expr raised = select(x > x.like(lowest), x, x.like(lowest));
  const Expr inside = select(raised < x.like(highest), raised, x.like(highest));
  return lowest == for_nan ? inside : select(is_nan(x), x.like(for_nan), inside);
}

// For an integer type whose limits are floats too.
Expr saturate_narrow(Expr value, DType to) {
  const Clamped clamped = with_clamps_last(value);
  const auto [least, most] = integer_range(to);
  const auto as_code = [&](double limit) {
    return std::trunc(std::clamp(limit, static_cast<double>(least), static_cast<double>(most)));
  };
  const double lowest = as_code(clamped.lowest);
  const double highest = as_code(clamped.highest);

  const Expr x = clamped.x;
  const bool has_zero_point = x.is(Kind::Add) && x[1].is(Kind::Const) && std::abs(x[1].real()) <= 0x1p16 &&
                              x[1].real() == std::trunc(x[1].real());
  const Expr rounded = has_zero_point ? x[0] : x;
  if (!rounded.is(Kind::RoundEven) || x->type != Scalar::F32)
    return cast(cast(clamp(x, lowest, highest, 0), Scalar::I32), scalar_of(to));
  const double zero = has_zero_point ? x[1].real() : 0;
  const Expr anchored = clamp(rounded[0], lowest - zero, highest - zero, 0 - zero) + x.like(kAnchor);
  return cast(bits(anchored) + static_cast<int64_t>(zero), scalar_of(to));
}

}  // namespace

Expr saturate(Expr x, DType to) {
  if (bit_width(to) <= 16) return saturate_narrow(x, to);
  const int value_bits = bit_width(to) - (is_signed(to) ? 1 : 0);
  const auto highest = static_cast<int64_t>(~uint64_t{0} >> (64 - value_bits));
  const Scalar wide = value_bits > 32 ? Scalar::I64 : Scalar::I32;
  const Expr limit = x.like(std::ldexp(1, value_bits));
  const Expr lowest = is_signed(to) ? x.like(-limit.real()) : x.like(0);
  const Expr inside = select(x < limit, select(x > lowest, x, lowest), x.like(0));
  const Expr whole = value_bits == bits_of(wide) ? unsigned_cast(inside, wide) : cast(inside, wide);
  return cast(select(x >= limit, whole.like_bits(highest), whole), scalar_of(to));
}

}  // namespace canter::plan
