// Bounds on the time that a launch takes on a slow GPU, whose driver resets it if a submission runs for seconds.
#pragma once

#include "compiler/loops/shader.h"

namespace canter::gpu {

// Work that is done one step after the other leaves most of a GPU idle. A slow GPU does about 2e11 operations a second,
// so these are what it could do during an instruction that waits for the one before, and during a load that waits for a
// store.
constexpr double kDepthOperations = 500;
constexpr double kSerialStepOperations = 1e5;

// As kernel::cost_of(), with what a GPU has no quick instruction for: elementary functions, integer division, and
// 64-bit arithmetic.
int gpu_cost_of(Expr node);

// How many times longer the kernel takes by gpu_cost_of() than work_of() says.
double slowdown_of(const kernel::Kernel& kernel);

// How many times faster than a slow GPU the device is sure to run a shader that keeps all its cores busy with products.
// A fast one would stand idle at each cut that is meant for a slow one.
double product_speedup_of(const Shader& shader, const GpuFeatures& features);

// For a DispatchStep's `operations` and `most_at_once`.
int64_t operations_of(const Job::Launch& launch);
int64_t groups_at_once(const Job::Launch& launch);

}  // namespace canter::gpu
