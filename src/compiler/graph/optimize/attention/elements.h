// One element of an array, at symbolic indices, and where it comes from. Indices make it plain which dimensions of two
// arrays correspond, whatever transposes, reshapes and broadcasts lie between them.
#pragma once

#include <vector>

#include "compiler/graph/ir/builder.h"
#include "compiler/kernel/expr.h"

namespace canter::attention {

struct Element {
  const Node& node() const { return *value.node; }
  // The element of an operand that this one is made from. The node is elementwise or is_reindexing().
  Element operand(size_t number) const;
  bool uses(const kernel::Exprs& vars) const;
  bool operator==(const Element&) const = default;

  Value value;
  kernel::Exprs indices;
};

// A variable for each dimension that is longer than 1.
Element any_element(kernel::Pool& pool, Value value);

// Whether the node is a reshape, a transpose or a broadcast.
bool is_reindexing(const Node& node);
// Whether it is one that leaves each element in exactly one place.
bool is_rearrangement(const Node& node);

// A way back from an element to one that it is made from.
struct Path {
  // Goes back over rearrangements and exact conversions.
  void skip_copies();
  // The same, and over roundings to f32, f16 and bf16 too.
  void skip_roundings();
  // The array that the path has reached, in f32, and laid out as the one that it started from.
  Value rearranged(Builder& builder) const;

  Element end;
  std::vector<const Node*> rearrangements = {};  // From the start.
  DType narrowest = DType::F32;                  // Of the types that skip_roundings() has met.
};

}  // namespace canter::attention
