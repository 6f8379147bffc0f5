// Arithmetic on single elements.
#pragma once

#include <array>

#include "compiler/graph/eval/tensor.h"

namespace canter::eval {

// Keeps the low bits that `dtype` has.
Bits truncate(DType dtype, uint64_t value);

// An integer element's value. Unsigned ones above the i64 range saturate.
int64_t to_integer(DType dtype, Bits bits);

Bits convert(DType from, DType to, Bits bits);

// Add, Multiply and the other ops whose operands and result have one type.
Bits apply_binary(Op op, DType dtype, Bits a, Bits b);

// One element of an elementwise node's result.
Bits apply_elementwise(const Node& node, const std::array<Bits, 3>& operands);

}  // namespace canter::eval
