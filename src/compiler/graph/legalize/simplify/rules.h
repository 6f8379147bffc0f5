// Local rewrites of core ops. Each returns a value that the node equals, or else nothing; it may change the node in
// place, but it makes no new ones.
#pragma once

#include "compiler/graph/ir/graph.h"

namespace canter {

// Merges a view with the view that feeds it, and finds the ops that move no element.
Value merge_views(Node& node);

// Identities such as x * 1 that hold for every bit pattern but a NaN's payload.
Value apply_identities(Node& node);

// Whether the evaluator can run the node, and quickly.
bool is_foldable(const Node& node);

// Turns an op on splats or on small constants into a constant.
void fold_constants(Node& node);

}  // namespace canter
