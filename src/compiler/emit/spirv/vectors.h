// Finds the 32-bit accesses of one statement that are neighbours in memory, and so can be one access of a vector.
#pragma once

#include <functional>

#include "compiler/loops/shader.h"

namespace canter::gpu {

// Whether a buffer can be accessed in vectors of some width.
using VectorWidths = std::function<bool(int buffer, int width)>;

// Gives each of the statement's own loads the width of the widest aligned vector that it wants whole, if there is one.
void find_vector_loads(const Statement& statement, const VectorWidths& allowed, kernel::ExprMap<int>& widths);

// The stores, each in the vector that it helps to fill, or else alone.
std::vector<kernel::Stores> group_into_vectors(const kernel::Stores& stores, const VectorWidths& allowed);

}  // namespace canter::gpu
