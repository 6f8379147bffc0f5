// The ops that take sizes as operands.
#pragma once

#include "compiler/graph/ir/graph.h"

namespace canter {

inline bool is_dynamic(Op op) { return op >= Op::DynamicBroadcastInDim && op <= Op::SetDimensionSize; }

// Gives a result the sizes that its type leaves open. Throws if they do not fit it.
void set_result_shape(Node& node, size_t result, const Ints& shape);

// Whether two lists of sizes are computed alike. Exporters spell one out again for each use.
bool same_formula(Value a, Value b);

// Turns a verified dynamic op into its static form, if `known` gives a value for each operand that holds sizes.
// Returns whether it did.
bool make_static(Node& node, const std::function<const Literal*(Value)>& known);

}  // namespace canter
