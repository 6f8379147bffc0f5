// The reference evaluator: slow, plainly right, and sharing no lowering with the compiler.
#pragma once

#include <functional>
#include <vector>

#include "compiler/graph/ir/graph.h"

namespace canter {

// Gives a CustomCall's results.
using CustomCallHandler = std::function<std::vector<Literal>(const Node& node, const std::vector<Literal>& operands)>;

// The results of one core op on real element types. Its regions may use constants from outside it, but no other value.
// Where the specification leaves a choice:
//  - x / 0 has all bits set, x % 0 is x, and the lowest integer divided by -1 is itself.
//  - Floats convert to integers by saturating, and NaN gives 0. Shifts past the width give 0 or the sign.
//  - Sums and products of floats are rounded once, at the end.
//  - Scatters update in row-major order, and drop the whole of a window that is partly out of range.
std::vector<Literal> evaluate(const Node& node, const std::vector<Literal>& operands);

// The results of a function of core ops.
std::vector<Literal> evaluate(const Function& function, const std::vector<Literal>& arguments,
                              const CustomCallHandler& custom_call = {});

}  // namespace canter
