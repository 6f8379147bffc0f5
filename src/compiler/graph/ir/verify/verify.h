// The specification's constraints on each op.
#pragma once

#include "compiler/graph/ir/graph.h"

namespace canter {

// Throws at the first op that breaks a rule. A module that passes is safe to give to the passes.
void verify(const Module& module);

// For what a pass leaves: the same for each node, and that each value is defined before it is used.
void verify_after_pass(const Module& module);

// Checks one node against its operands and regions, and returns its result types with every size that they decide.
std::vector<Type> check_node(const Node& node);

}  // namespace canter
