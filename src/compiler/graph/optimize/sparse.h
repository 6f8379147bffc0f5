// Arrays that are zero but for a few updates, as the gradients of reads are.
#pragma once

#include <unordered_map>
#include <vector>

#include "compiler/graph/ir/builder.h"

namespace canter {

// `values` are added where `place`, a Scatter, a DynamicUpdateSlice or a Pad, puts its own.
struct Update {
  const Node* place;
  Value values;
};
using Updates = std::vector<Update>;

class SparseValues {
 public:
  // Notes whether the node's result is sparse, given its operands. What that takes is built before the node.
  void visit(Builder& builder, Node& node);
  // Says that `value` replaces `original`.
  void rename(Value original, Value value);

  // The updates that `value` is the sum of, or null if it is not sparse.
  const Updates* find(Value value) const;

 private:
  std::optional<Updates> updates_of(Builder& builder, const Node& node) const;

  std::unordered_map<Value, Updates, ValueHash> known_;
};

Updates negated(Builder& builder, Updates updates);

// `target` with the updates added, each in place.
Value add_updates(Builder& builder, Value target, const Updates& updates);

}  // namespace canter
