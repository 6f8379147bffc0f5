// The "ij,jk->ik" of einsum and unary_einsum.
#pragma once

#include "compiler/graph/ir/dimensions.h"

namespace canter {

// One label for each dimension.
struct Einsum {
  std::vector<Ints> inputs;
  Ints output;
};

// Checks the labels against the operands' ranks. Without "->", the output has the labels that occur once.
Einsum parse_einsum(const Node& node);

}  // namespace canter
