// Fourier transforms of rows that fit a workgroup's shared memory.
#pragma once

#include "compiler/gpu/schedule.h"

namespace canter::gpu {

// The routine routine_name::kRowFft.
void schedule_row_fft(const RoutineStep& step, const Target& target, Job& job);

}  // namespace canter::gpu
