// Bounds on the time that a launch takes on a slow GPU, whose driver resets it if a submission runs for seconds.
#pragma once

#include "compiler/loops/shader.h"

namespace canter::gpu {

// As kernel::cost_of(), with what a GPU has no quick instruction for: elementary functions, integer division, and
// 64-bit arithmetic.
int gpu_cost_of(Expr node);

// How many times longer the kernel takes by gpu_cost_of() than work_of() says.
double slowdown_of(const kernel::Kernel& kernel);

// For a DispatchStep's `operations` and `most_at_once`.
int64_t operations_of(const Job::Launch& launch);
int64_t groups_at_once(const Job::Launch& launch);

}  // namespace canter::gpu
