// The specification's constraints on each op.
#pragma once

#include "ir/graph.h"

namespace canter {

// Throws at the first op that breaks a rule. A module that passes is safe to give to the passes.
void verify(const Module& module);

// Checks one node against its operands and regions, and returns its result types with every size that they decide.
std::vector<Type> check_node(const Node& node);

}  // namespace canter
