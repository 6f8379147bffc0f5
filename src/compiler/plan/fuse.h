// Fusion: which values go to memory, and which are computed where they are used.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "compiler/graph/ir/graph.h"
#include "compiler/kernel/expr.h"
#include "compiler/target/target.h"

namespace canter::plan {

// Multi-output fusion: a node that a kernel computes on its way to its root, and stores as well.
struct SideOutput {
  Node* node;
  kernel::Exprs indices;  // In terms of the root's axes.
};

struct Fusion {
  enum class Placement : uint8_t {
    Inline,  // Computed by each kernel that uses it.
    Root,    // The root of a kernel, or an opaque node.
    Side,    // A side output.
  };

  std::vector<Placement> placements;                                      // By node id.
  std::unordered_map<const Node*, std::vector<SideOutput>> side_outputs;  // By root.
  std::unique_ptr<kernel::Pool> pool = std::make_unique<kernel::Pool>();
};

// Walks from the results to the parameters, handing each node the indices that its users ask it for. A node is
// stored where computing it at all of those would cost more than a trip through memory.
Fusion fuse(const Module& module, const Region& body, const Target& target);

// Whether the value is in memory without any kernel: a parameter or a constant with different elements.
bool needs_no_kernel(const Node& node);

}  // namespace canter::plan
