// Tuning on the user's device.
#pragma once

#include "compiler/loops/shader.h"

namespace canter::gpu {

// The target, with the overrides under which the kernel is fastest by its stopwatch, if it has one. Only the tiles of a
// heavy GEMM are tried, since they all give the same bits. `misalignments` are as in a Job.
Target tune(const kernel::Kernel& kernel, const std::vector<int>& misalignments, Target target);

}  // namespace canter::gpu
