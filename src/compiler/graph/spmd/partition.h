// From a program on whole arrays to the one that each of several devices runs on its shards.
#pragma once

#include <string_view>

#include "compiler/graph/spmd/grid.h"
#include "compiler/graph/spmd/sharding.h"

namespace canter::spmd {

struct Edges {
  std::vector<Sharding> parameters;
  std::vector<Sharding> results;
};

// Leaves `entry` as the module's only function, with no tuples and with one device's types. Where the program does not
// say how a parameter is cut, every device has all of it; where it does not say for a result, that is chosen here.
Edges partition(Module& module, std::string_view entry, Grid grid);

}  // namespace canter::spmd
