// Small elementwise kernels whose code is the same for every shape, so that eager ops seldom compile.
#pragma once

#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

// The kernel with its length left open, or null if its code would depend on that.
std::shared_ptr<const kernel::Kernel> for_any_length(const kernel::Kernel& kernel, const Target& target);

// The procedure must be called once, with a task for each element.
Procedure schedule_any_length(const kernel::Kernel& general, const Target& target);

}  // namespace canter::cpu
