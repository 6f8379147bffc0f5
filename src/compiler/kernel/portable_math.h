// The elementary functions for targets that have no C library, and may lack f64 and a fused MulAdd.
#pragma once

#include "compiler/kernel/expr.h"

namespace canter::kernel {

// The arithmetic of a Math node. It leaves huge angles to a Library node.
Expr expand_portably(Expr node);

// What such a Library node gives where its condition holds.
Expr huge_angle(Expr node);

// The most trips that the loops of a Math node take.
int64_t most_trips(Expr node);

// A Floor, Ceil, Trunc or RoundEven node, in additions.
Expr expand_rounding(Expr node);

}  // namespace canter::kernel
