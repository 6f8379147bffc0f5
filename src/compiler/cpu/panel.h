// Packing one operand of a contraction into scratch: a row of columns for each element of K.
#pragma once

#include <functional>

#include "compiler/cpu/nest.h"

namespace canter::cpu {

struct Panel {
  int buffer = 0;
  Scalar type = Scalar::F32;
  int vectors = 1;    // Across a row.
  int64_t width = 0;  // The columns that are used.
  std::vector<Loop> k_loops;
  Expr step;  // The row, from those loops. There are at most kMostBlockK.
  int64_t steps = 0;
  Expr start;  // Where in the buffer the first row goes.
};

// The element for a column of the panel, and the step that its loops are at.
using PanelElement = std::function<Expr(Expr column)>;

// The cycles that it takes to compute one vector of `element` along `var`.
double packing_cost(Expr element, Expr var, int lanes);

constexpr double kTransposing = 5;  // Cycles for each vector that pack_by_k() adds to those.

Block pack_by_columns(const Target& target, const Panel& panel, const PanelElement& element);

// Computes vectors along K, into a stage that is then transposed. The buffer needs whole squares of room.
Block pack_by_k(Procedure& procedure, const Target& target, const Panel& panel, const PanelElement& element);

}  // namespace canter::cpu
