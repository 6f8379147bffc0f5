// Recognising a sort's comparator as an order on keys.
#pragma once

#include <vector>

#include "compiler/graph/ir/graph.h"

namespace canter::library {

struct SortKey {
  Value value;  // In the comparator, and computed from its first element alone.
  bool descending = false;
  bool total_order = false;  // For floats: -0 comes before +0.
};

// The keys, most significant first, if `comparator` orders its elements lexicographically by them. Otherwise none.
std::vector<SortKey> find_sort_keys(const Region& comparator);

}  // namespace canter::library
