#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

constexpr int64_t kAlwaysAffordable = int64_t{1} << 20;  // Bytes.

// The bytes that a value takes where it is kept: a view takes no more than what it views.
int64_t kept_bytes(Value value) {
  const Node& node = *value.node;
  if (node.op == Op::Unpack || info(node.op).kind == OpKind::View)
    return std::min(value.type().bytes(), kept_bytes(node.operands[0]));
  return value.type().bytes();
}

bool is_affordable(const Node& node) {
  if (node.operands.empty() || info(node.op).kind == OpKind::View) return true;
  int64_t made = 0;
  int64_t used = 0;
  for (const Type& type : node.types) made += type.bytes();
  for (const Value& operand : node.operands) used += kept_bytes(operand);
  return made <= std::max(used + used / 2, kAlwaysAffordable);
}

// Moves the invariant nodes of a loop's region to the end of `outside`.
void hoist_from(Region& region, std::vector<Node*>& outside) {
  std::unordered_set<const Node*> varying;
  for (const Value& parameter : region.parameters) varying.insert(parameter.node);
  auto varies = [&](const Values& values) {
    return std::ranges::any_of(values, [&](Value value) { return varying.contains(value.node); });
  };
  std::vector<Node*> staying;
  for (Node* node : region.nodes) {
    // An inner loop may never end, and the outer one may never start.
    const bool stays = node->op == Op::While || node->op == Op::Case || varies(node->operands) ||
                       has_side_effects(*node) || (!node->regions.empty() && varies(captured_values(*node))) ||
                       !is_affordable(*node);
    if (stays) varying.insert(node);
    (stays ? staying : outside).push_back(node);
  }
  region.nodes = std::move(staying);
}

void hoist_within(Region& region) {
  std::vector<Node*> nodes;
  for (Node* node : region.nodes) {
    for (Region& inner : node->regions) {
      if (node->op == Op::While || node->op == Op::Case) hoist_within(inner);
      if (node->op == Op::While) hoist_from(inner, nodes);
    }
    nodes.push_back(node);
  }
  region.nodes = std::move(nodes);
}

}  // namespace

void hoist_invariants(Module& module) { hoist_within(module.functions[0].body); }

}  // namespace canter
