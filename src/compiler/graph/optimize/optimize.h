// Rewrites of the core that prepare it for planning and make it faster.
#pragma once

#include "compiler/graph/ir/graph.h"
#include "compiler/target/target.h"
#include "support/dump.h"

namespace canter {

// Afterwards there is no SelectAndScatter, no parameter or result is i4 or u4, contractions have one element type
// that kernels compute in, and convolutions have no padding or input dilation. Two flags may appear on nodes:
// "stored" keeps a node from being fused into its users, and a Constant that is "undefined" has any contents.
// A While whose length is known has it as "trips". A target with memory of its own is left no FFT.
void optimize(Module& module, const Target& target, Dump& dump);

}  // namespace canter
