// Choosing a sharding for every value, from the parameters forwards.
#pragma once

#include <unordered_map>

#include "compiler/graph/spmd/grid.h"
#include "compiler/graph/spmd/sharding.h"

namespace canter::spmd {

struct Choices {
  std::unordered_map<Value, Sharding, ValueHash> values;
  // How each node needs its operands, and each region its results.
  std::unordered_map<const Node*, std::vector<Sharding>> operands;
  std::unordered_map<const Region*, std::vector<Sharding>> results;
  // For each region, the ways in which devices hold different values: by replica, and by manual axes.
  std::unordered_map<const Region*, Splits> contexts;
};

// The module has one function, with no calls and no tuples.
Choices propagate(const Module& module, Grid grid);

}  // namespace canter::spmd
