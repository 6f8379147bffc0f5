// Running sums and products of floats that do not drift: each carries its own rounding error along, as Kahan's does.
#pragma once

#include "compiler/kernel/expr.h"

namespace canter::kernel {

// Whether `node` is a Scan whose rounding errors would pile up over `steps`, each of an element or a vector.
bool needs_compensation(Expr node, int64_t steps);

// The exact value is close to `total - error`.
struct Compensated {
  Expr total;
  Expr error;
};

// `before` combined with `x`, by Add or Mul. `has_fma` says that MulAdd is sure to round only once.
Compensated combine_compensated(Kind op, Compensated before, Expr x, bool has_fma);

}  // namespace canter::kernel
