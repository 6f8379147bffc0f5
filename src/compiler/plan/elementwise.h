// What the elementwise ops mean, in the kernel IR.
//
// A value is held as in memory: floats of 8 bits or fewer as integers, and integers under 8 bits extended to a byte.
#pragma once

#include "compiler/graph/ir/graph.h"
#include "compiler/kernel/expr.h"

namespace canter::plan {

kernel::Scalar scalar_of(DType dtype);

kernel::Expr literal_element(kernel::Pool& pool, const Literal& literal, int64_t index);

// One element of `node`'s result from one of each operand.
kernel::Expr apply_elementwise(const Node& node, const kernel::Exprs& operands);

kernel::Expr convert(kernel::Expr x, DType from, DType to);

// The one kernel op that does the associative and commutative `op` on `dtype`, or Kind::Const if there is none.
kernel::Kind combiner_kind(Op op, DType dtype);

// Roughly how many operations an element of an elementwise node costs.
int elementwise_cost(const Node& node);

}  // namespace canter::plan
