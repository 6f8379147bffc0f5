// Packing a GEMM's frozen operand once, in place of on every run.
#pragma once

#include "compiler/plan/plan.h"

namespace canter::cpu {

// Adds a preparation that lays each such operand out as panels, and has its kernel read those.
void pack_weights(plan::Plan& plan, const Target& target);

}  // namespace canter::cpu
