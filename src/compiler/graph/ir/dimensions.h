// Lists of dimensions and sizes.
#pragma once

#include <algorithm>

#include "compiler/graph/ir/graph.h"

namespace canter {

// The index of the first `value` in the list, or the list's size.
inline int64_t position(const Ints& list, int64_t value) { return std::ranges::find(list, value) - list.begin(); }
inline bool contains(const Ints& list, int64_t value) { return position(list, value) < std::ssize(list); }
// A negative dimension counts from the end.
inline int64_t wrapped(int64_t dimension, int64_t rank) { return dimension < 0 ? dimension + rank : dimension; }

Ints concatenated(Ints first, const Ints& second);
// list[i] for each i in `indices`.
Ints pick(const Ints& list, const Ints& indices);
Ints shifted(Ints list, int64_t offset);
// The dimensions below `rank` that are not `taken`, in order.
Ints other_dimensions(int64_t rank, const Ints& taken);

// Where the dimensions of an operand of a chlo.broadcast_* op go in its result: as it says, or else last.
Ints broadcast_placement(const Node& node, int64_t operand_rank, int64_t result_rank);

}  // namespace canter
