// How a GPU moves bytes: with a kernel.
#pragma once

#include "compiler/loops/shader.h"
#include "compiler/plan/plan.h"

namespace canter::gpu {

// Storage itself is aligned.
inline int misalignment_of(const plan::Slot& slot) { return static_cast<int>(slot.offset % kWidestAccess); }

// For a Copy step.
kernel::Kernel copy_kernel(const plan::Step& step);

}  // namespace canter::gpu
