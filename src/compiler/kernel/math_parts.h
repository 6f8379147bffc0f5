// The pieces that math.cpp and portable_math.cpp both build functions from.
#pragma once

#include "compiler/kernel/math.h"

namespace canter::kernel {

inline bool is_double(Expr x) { return x->type == Scalar::F64; }
inline Expr pick(Expr x, double single, double twice) { return x.like(is_double(x) ? twice : single); }
inline int mantissa_bits(Expr x) { return is_double(x) ? 52 : 23; }
inline Expr abs(Expr x) { return unary(Kind::Abs, x); }

// The first has so few bits that its product with any exponent is exact.
inline Expr ln2_high(Expr x) { return pick(x, 0x1.62e4p-1, 0x1.62e42feep-1); }
inline Expr ln2_low(Expr x) { return pick(x, 0x1.7f7d1cp-20, 0x1.a39ef35793c76p-33); }

// A positive x as 2^k * (1 + f), where 1 + f is within a factor of sqrt(2) of 1.
struct Logarithm {
  Expr k, f;
};
Logarithm split_logarithm(Expr x);

// The sine, cosine or tangent of x = quadrant * pi / 2 + r. Only the low bits of the integer `quadrant` matter.
Expr reduced_trigonometric(MathFunction function, Expr x, Expr r, Expr quadrant);

// These need no wider type.
Expr portable_power(Expr x, Expr y);
Expr portable_cube_root(Expr x);

}  // namespace canter::kernel
