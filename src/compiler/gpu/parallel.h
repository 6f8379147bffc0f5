// The schedules that schedule_parallel() chooses among.
#pragma once

#include "compiler/gpu/schedule.h"
#include "compiler/kernel/attention.h"
#include "compiler/kernel/contraction.h"
#include "compiler/loops/words.h"

namespace canter::gpu {

// Work that each full workgroup does first. The kernel may read the arrays that it adds, which follow the arguments.
using Prologue = std::function<void(Shader&)>;

// Any kernel whose axes are parallel: a team of invocations for each point that has reductions of its own.
Shader schedule_teams(const kernel::Kernel& kernel, const Target& target, const Prologue& prologue = {});

// A GEMV with quantised weights, if the kernel is one.
std::optional<Shader> schedule_quantised_gemv(const kernel::Kernel& kernel, const Target& target, WordBuffers buffers);

// In tiles through shared memory, with several accumulators in each invocation's registers.
Shader schedule_gemm(const kernel::Kernel& kernel, const kernel::Contraction& contraction, const Target& target,
                     WordBuffers buffers);

// Both products and the softmax between them, with no score outside of the workgroup.
Shader schedule_attention(const kernel::Kernel& kernel, kernel::Attention attention, Target target,
                          WordBuffers buffers);

// The same for up to 8 rows, if it suits.
std::optional<Shader> schedule_decoding_attention(const kernel::Kernel& kernel, const kernel::Attention& attention,
                                                  const Target& target);

}  // namespace canter::gpu
