// What rewrites may assume of the regions of reductions and scatters.
#pragma once

#include "compiler/graph/ir/graph.h"

namespace canter {

// The scalar with which the associative `op` leaves every value as it is.
Literal identity_of(Op op, DType dtype);

// Whether the scalar is that constant, but for a zero's sign.
bool is_identity(Op op, Value scalar);

// Whether combining with `init` many times is the same as doing it once.
bool may_repeat(Op op, Value init);

// Whether a reduction whose region is more than one op may be regrouped. The specification allows that for any, and
// a formula that starts from an infinity, such as log(exp(a) + exp(b)), is taken at its word.
bool is_associative_formula(const Node& reduction);

// How many windows of updates a scatter has.
int64_t window_count(const Node& scatter);

// Whether a scatter may combine more than a few updates into one element.
bool may_pile_up(const Node& scatter);

}  // namespace canter
