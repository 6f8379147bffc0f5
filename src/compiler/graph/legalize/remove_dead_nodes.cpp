#include <algorithm>

#include "compiler/graph/legalize/passes.h"

namespace canter {
namespace {

void sweep(Region& region, std::vector<bool>& live) {
  for (Value result : region.results) live[result.node->id] = true;
  for (auto next = region.nodes.rbegin(); next != region.nodes.rend(); ++next) {
    Node& node = **next;
    if (!live[node.id] && !has_side_effects(node)) continue;
    live[node.id] = true;
    for (Value operand : node.operands) live[operand.node->id] = true;
    for (Region& nested : node.regions) sweep(nested, live);
  }
  std::erase_if(region.nodes, [&](const Node* node) { return !live[node->id]; });
}

}  // namespace

void remove_dead_nodes(Module& module) {
  std::vector<bool> live(module.node_count());
  for (Function& function : module.functions) sweep(function.body, live);
}

}  // namespace canter
