// The schedules that schedule_parallel() chooses among.
#pragma once

#include "compiler/gpu/schedule.h"
#include "compiler/kernel/contraction.h"

namespace canter::gpu {

// Any kernel whose axes are parallel: a team of invocations for each point that has reductions of its own.
Shader schedule_teams(const kernel::Kernel& kernel, const Target& target);

// In tiles through shared memory, with several accumulators in each invocation's registers.
Shader schedule_gemm(const kernel::Kernel& kernel, const kernel::Contraction& contraction, const Target& target);

}  // namespace canter::gpu
