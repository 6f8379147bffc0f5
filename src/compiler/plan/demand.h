// Finds the parts of each kernel's outputs that a padded program never reads.
#pragma once

#include "compiler/plan/task.h"

namespace canter::plan {

// Sets the Demand of the list's kernels, if the function has the attributes of compiler/graph/ir/lengths.h.
void find_demand(const Function& function, TaskList& list);

}  // namespace canter::plan
