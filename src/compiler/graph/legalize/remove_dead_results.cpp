// Liveness by value, where remove_dead_nodes() goes by node. A carry is live if the loop's result is, or if something
// live in the loop reads it, so one that only feeds itself is dead.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/graph/legalize/passes.h"

namespace canter {
namespace {

bool is_control_flow(const Node& node) { return node.op == Op::While || node.op == Op::Case; }

class Liveness {
 public:
  explicit Liveness(const Module& module) : live_nodes_(module.node_count()) {
    const Region& body = module.functions[0].body;
    walk(body, [&](Node& node) {
      if (has_side_effects(node)) pending_nodes_.push_back(&node);
      if (node.op != Op::While) return;
      for (const Region& region : node.regions) {
        for (int i = 0; i < std::ssize(region.parameters); ++i) carries_[region.parameters[i].node] = node.result(i);
      }
    });
    use(body.results);
    while (!pending_values_.empty() || !pending_nodes_.empty()) {
      if (!pending_values_.empty()) visit(pop(pending_values_));
      if (!pending_nodes_.empty()) visit(*pop(pending_nodes_));
    }
  }

  bool is_live(const Node& node) const { return live_nodes_[node.id]; }
  // For a result of a While or a Case.
  bool is_live(Value result) const { return live_results_.contains(result); }

 private:
  template <typename T>
  static T pop(std::vector<T>& stack) {
    const T top = stack.back();
    stack.pop_back();
    return top;
  }

  void use(const Values& values) { pending_values_.insert(pending_values_.end(), values.begin(), values.end()); }

  void visit(Value value) {
    if (const auto carry = carries_.find(value.node); carry != carries_.end()) value = carry->second;
    const Node& node = *value.node;
    pending_nodes_.push_back(&node);
    if (!is_control_flow(node) || !live_results_.insert(value).second) return;
    if (node.op == Op::While) return use({node.operands[value.index], node.regions[1].results[value.index]});
    for (const Region& branch : node.regions) use({branch.results[value.index]});
  }

  void visit(const Node& node) {
    if (live_nodes_[node.id]) return;
    live_nodes_[node.id] = true;
    if (node.op == Op::While) return use(node.regions[0].results);
    use(node.operands);
    if (node.op == Op::Case) return;
    for (const Region& region : node.regions) use(region.results);
  }

  std::vector<bool> live_nodes_;
  std::unordered_set<Value, ValueHash> live_results_;
  std::unordered_map<const Node*, Value> carries_;  // For each parameter of a loop, the result that it becomes.
  Values pending_values_;
  std::vector<const Node*> pending_nodes_;
};

template <typename T>
std::vector<T> only(const std::vector<T>& items, const std::vector<int>& places) {
  std::vector<T> kept;
  for (int place : places) kept.push_back(items[place]);
  return kept;
}

std::optional<Values> keep_live_results(Builder& builder, Node& node, const Liveness& liveness) {
  if (!is_control_flow(node) || !liveness.is_live(node)) return std::nullopt;
  std::vector<int> kept;
  for (int i = 0; i < std::ssize(node.types); ++i) {
    if (liveness.is_live(node.result(i))) kept.push_back(i);
  }
  if (kept.size() == node.types.size()) return std::nullopt;

  const bool loops = node.op == Op::While;
  for (Region& region : node.regions) {
    const bool is_condition = loops && &region == node.regions.data();
    if (loops) region.parameters = only(region.parameters, kept);
    if (!is_condition) region.results = only(region.results, kept);
  }
  // Only dead nodes read the others, so any value of their types will do.
  Values results;
  for (const Type& type : node.types) results.push_back(builder.splat(type, 0));
  Node* smaller = builder.node(node.op, loops ? only(node.operands, kept) : node.operands, only(node.types, kept),
                               node.attributes, std::move(node.regions));
  for (int i = 0; i < std::ssize(kept); ++i) results[kept[i]] = smaller->result(i);
  return results;
}

}  // namespace

void remove_dead_results(Module& module) {
  const auto controls_flow = [](const Node* node) { return is_control_flow(*node); };
  if (std::ranges::none_of(module.functions[0].body.nodes, controls_flow)) return;
  const Liveness liveness(module);
  rewrite(module, [&](Builder& builder, Node& node) { return keep_live_results(builder, node, liveness); });
  remove_dead_nodes(module);
}

}  // namespace canter
