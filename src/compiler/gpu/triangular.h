// Cholesky factorisations and triangular solves of small real matrices, each in one workgroup's shared memory.
#pragma once

#include "compiler/gpu/schedule.h"

namespace canter::gpu {

// Whether a step of routine_name::kCholesky or kLowerSolve can be scheduled. Others run on the host.
bool fits_workgroup(const RoutineStep& step, const Target& target);

void schedule_cholesky(const RoutineStep& step, const Target& target, Job& job);
void schedule_lower_solve(const RoutineStep& step, const Target& target, Job& job);

}  // namespace canter::gpu
