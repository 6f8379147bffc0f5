// Complex functions, as formulas over real and imaginary parts.
#pragma once

#include <optional>

#include "compiler/graph/legalize/expr.h"

namespace canter::expr {

struct Complex {
  Expr re;
  Expr im;

  Complex to(DType part) const { return {re.to(part), im.to(part)}; }
};

inline Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
inline Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
inline Complex operator-(Complex z) { return {-z.re, -z.im}; }
inline Complex operator*(Complex a, Complex b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
inline Complex conj(Complex z) { return {z.re, -z.im}; }
inline Complex select(Expr condition, Complex a, Complex b) {
  return {select(condition, a.re, b.re), select(condition, a.im, b.im)};
}

// The function of f32 or f64 parts that `op` names, from division on; `b` is its second operand, if it has one. Branch
// cuts follow the sign of zero.
std::optional<Complex> complex_function(Op op, Complex a, Complex b);

}  // namespace canter::expr
