// Real functions that the core lacks, as formulas.
#pragma once

#include "compiler/graph/legalize/expr.h"

namespace canter::expr {

// The type in which to work out a function of `dtype` that loses digits on the way.
DType roomy_type(const Module& module, DType dtype);

// These take f32 or f64.
Expr asin(Expr x);
Expr acos(Expr x);
Expr asinh(Expr x);
Expr acosh(Expr x);
Expr atanh(Expr x);
Expr sinh(Expr x);
Expr cosh(Expr x);
Expr hypot(Expr x, Expr y);

// These are meant for roomy_type(). In f32, all but the first two lose a few digits.
Expr erfc(Expr x);
Expr erf_inv(Expr x);
Expr lgamma(Expr x);
Expr digamma(Expr x);
Expr polygamma(Expr n, Expr x);
Expr zeta(Expr s, Expr q);
Expr bessel_i1e(Expr x);

}  // namespace canter::expr
