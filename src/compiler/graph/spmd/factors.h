// Along which dimensions an op can work on parts of its operands, with no word from other devices.
#pragma once

#include "compiler/graph/ir/graph.h"

namespace canter::spmd {

constexpr int64_t kUncut = -1;

// Dimensions with one number are cut together. A factor that no result has is reduced over, and leaves partial results.
struct Factors {
  std::vector<Ints> operands;  // For each dimension of each: a number, or kUncut.
  std::vector<Ints> results;
  int64_t count = 0;
  Op combiner = Op::Add;   // Of the partial results.
  bool is_linear = false;  // Partial sums of every operand give partial sums of the results.
};

// An op that this does not know has no factors, and so gets its operands whole.
Factors factors_of(const Node& node);

// Puts right the attributes that repeat sizes, once the node's types are those of one device. `before` are the types
// that its operands had.
void localize_attributes(Node& node, const std::vector<Type>& before);

}  // namespace canter::spmd
