// Which values are the same on every run: those that are made only from constants and frozen parameters.
#pragma once

#include "compiler/graph/ir/graph.h"

namespace canter {

class FrozenValues {
 public:
  explicit FrozenValues(const Module& module);

  // It knows nothing of the nodes that were made after it.
  bool contains(Value value) const { return source_bytes(value) >= 0; }
  // The bytes of weights that the value is made from, or -1 if it is not frozen.
  int64_t source_bytes(Value value) const {
    return value.node->id < std::ssize(source_bytes_) ? source_bytes_[value.node->id] : -1;
  }

 private:
  std::vector<int64_t> source_bytes_;  // By node id.
};

}  // namespace canter
