// Ops that a routine does better than generated code.
#pragma once

#include "compiler/graph/ir/graph.h"

namespace canter {

// Rewrites Sort, TopK, Fft, Cholesky and TriangularSolve as calls of routines (abi/routines.h) or, where that is
// better, as other ops. Gives every other custom call a "config", row-major buffers and no tokens, unless it has a
// config already or is named "check.*". It may emit any op, and complex types.
void lower_library(Module& module);

}  // namespace canter
