// Rewrites of the core that prepare it for planning and make it faster.
#pragma once

#include "compiler/graph/ir/graph.h"
#include "compiler/target/target.h"
#include "support/dump.h"

namespace canter {

// With this flag among a module's attributes, the back end keeps a scatter parallel however its updates collide.
constexpr const char* kParallelScatters = "canter.parallel_scatters";

// Afterwards there is no SelectAndScatter, and no parameter or result is i4 or u4. A contraction sums in a type that
// kernels compute in, and its operands have that type or a dot instruction's. Convolutions have no padding or input
// dilation. A target with memory of its own is left no FFT but routine_name::kRowFft.
void optimize(Module& module, const Target& target, Dump& dump);

}  // namespace canter
