// From kernels to shaders.
#pragma once

#include "abi/program.h"
#include "compiler/loops/shader.h"

namespace canter::gpu {

// The invocations of a workgroup that has no reason to be smaller.
inline int64_t full_group(const Target& target) { return target.gpu.invocations >= 256 ? 256 : 128; }

// The most trips of a loop that an invocation makes in one launch. Some drivers end longer loops without a word.
constexpr int64_t kMostTrips = 16384;

// A power of two: fewer than that, where each trip has the loops of elementary functions in it.
int64_t trips_at_once(const kernel::Kernel& kernel);

// Adds what runs the kernel, whose buffers are the job's first ones. It adds expressions to the kernel's pool.
// A kernel of a chain takes the number of its tile as the second parameter of each launch.
void schedule(const kernel::Kernel& kernel, const Target& target, Job& job);

// The same for a kernel whose axes are all parallel.
void schedule_parallel(const kernel::Kernel& kernel, const Target& target, Job& job);

}  // namespace canter::gpu
