// Leaving out the work that a kernel's Demand makes needless, whatever its schedule.
#pragma once

#include "compiler/loops/function.h"

namespace canter::loops {

// Has each task, workgroup and step of a loop do nothing if none of its stores is demanded.
void skip_padding(Function& function, const kernel::Demand& demand);

}  // namespace canter::loops
