#pragma once

#include "compiler/graph/ir/graph.h"
#include "compiler/graph/spmd/grid.h"

namespace canter::spmd {

// Afterwards, StableHLO's collectives, transfers and ids are routines and ordinary ops. The module has one function,
// with no calls, tuples or Shardy ops.
void lower_collectives(Module& module, Grid grid);

}  // namespace canter::spmd
