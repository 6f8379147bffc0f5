// Converting floats to integers.
#pragma once

#include "compiler/kernel/expr.h"
#include "support/dtype.h"

namespace canter::plan {

// `x` without its fraction, or the limit of the type that it is beyond. A NaN gives 0.
kernel::Expr saturate(kernel::Expr x, DType to);

}  // namespace canter::plan
