// Rewrites of the core that prepare it for planning and make it faster.
#pragma once

#include "ir/graph.h"
#include "support/dump.h"

namespace canter {

// A BfloatCpu multiplies pairs of bf16s as fast as single f32s.
enum class Processor : uint8_t { Cpu, BfloatCpu, Gpu };

// Afterwards there is no SelectAndScatter, no parameter or result is i4 or u4, contractions have one element type
// that kernels compute in, and convolutions have no padding or input dilation. Two flags may appear on nodes:
// "stored" keeps a node from being fused into its users, and a Constant that is "undefined" has any contents.
// For a GPU there is no FFT either, and a While whose length is known has it as "trips".
void optimize(Module& module, Processor processor, Dump& dump);

}  // namespace canter
