// Finds the parts of each kernel's outputs that a padded program never reads.
#pragma once

#include "compiler/plan/task.h"

namespace canter::plan {

// What a chain of views starts from.
inline Value viewed(Value value) {
  while (info(value.node->op).kind == OpKind::View) value = value.node->operands[0];
  return value;
}

// The parameter that has the run-time lengths, or null.
Value length_table(const Function& function);

// Whether the node only compares positions with the lengths in `table`. Demand is found from such a mask only if the
// kernel that applies it computes it too.
bool is_length_mask(const Node& node, Value table);

// Sets the Demand of the list's kernels, if the function has the attributes of compiler/graph/ir/lengths.h.
void find_demand(const Function& function, TaskList& list);

}  // namespace canter::plan
