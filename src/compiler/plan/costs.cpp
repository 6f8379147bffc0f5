#include "compiler/plan/costs.h"

#include <algorithm>

#include "compiler/plan/define.h"
#include "compiler/plan/elementwise.h"

namespace canter::plan {
namespace {

constexpr int kNobody = -1;              // No use seen yet.
constexpr int kShared = -2;              // No node post-dominates it.
constexpr int64_t kShortReduction = 16;  // Points, such as the coordinates of a distance.

void list_nodes(const Region& region, GraphFacts& facts) {
  for (Node* node : region.nodes) {
    if (is_opaque(node->op)) {
      for (const Region& inner : node->regions) list_nodes(inner, facts);
    }
    facts.nodes[node->id] = {.region = &region, .position = static_cast<int>(facts.order.size())};
    facts.order.push_back(node);
  }
}

// Whether computing the node again computes its operands again too.
bool passes_work_on(const Node& node) {
  if (is_opaque(node.op) || is_always_root(node.op) || reduced_points(node) > kUnrolledReduction) return false;
  return node.op != Op::BroadcastInDim || node.type().size() == node.operands[0].type().size();
}

// For each position, that of its immediate post-dominator: the nearest node that all its uses pass through.
std::vector<int> find_post_dominators(const GraphFacts& facts) {
  std::vector<int> dominators(facts.order.size(), kNobody);
  auto nearest_common = [&](int a, int b) {
    for (int steps = 0; steps < 64 && a >= 0 && b >= 0; ++steps) {
      if (a == b) return a;
      int& earlier = a < b ? a : b;
      earlier = dominators[earlier];
    }
    return kShared;
  };
  for (int user = static_cast<int>(facts.order.size()) - 1; user >= 0; --user) {
    const Node& node = *facts.order[user];
    const bool passes = passes_work_on(node);
    for (const Value& operand : node.operands) {
      if (facts[operand.node].region == nullptr) continue;
      int& dominator = dominators[facts[operand.node].position];
      dominator = !passes ? kShared : (dominator == kNobody ? user : nearest_common(dominator, user));
    }
  }
  return dominators;
}

double source_bytes(const Node& node, const GraphFacts& facts) {
  const auto own = static_cast<double>(node.types.empty() ? 0 : node.type().bytes());
  if (node.op == Op::Iota || (node.op == Op::Constant && is_free(node))) return 0;
  if (node.op == Op::Constant || is_opaque(node.op) || is_always_root(node.op) || reduced_points(node) > 1) return own;
  double total = 0;
  for (const Value& operand : node.operands) {
    const NodeFacts& source = facts[operand.node];
    const auto whole = static_cast<double>(operand.type().bytes());
    const double bytes = source.region == nullptr ? whole : std::min(source.source_bytes, whole);
    const bool takes_part = node.op == Op::Slice || node.op == Op::DynamicSlice ||
                            (node.op == Op::Gather && &operand == node.operands.data());
    total += takes_part ? std::min(bytes, bytes * own / std::max(whole, 1.0)) : bytes;
  }
  return total;
}

double largest_source_bytes(const Node& node, const GraphFacts& facts) {
  if (node.op == Op::Iota || (node.op == Op::Constant && is_free(node))) return 0;
  // A contraction that is not written out is far faster as a GEMM of its own than inside other loops.
  const int64_t most_points = is_contraction(node.op) ? kUnrolledReduction : kShortReduction;
  if (node.op == Op::Constant || is_opaque(node.op) || is_always_root(node.op) || reduced_points(node) > most_points)
    return static_cast<double>(node.types.empty() ? 0 : node.type().bytes());
  double largest = 0;
  for (const Value& operand : node.operands) {
    const NodeFacts& source = facts[operand.node];
    const bool is_in_memory = source.region == nullptr || operand.node->types.size() > 1;
    largest =
        std::max(largest, is_in_memory ? static_cast<double>(operand.type().bytes()) : source.largest_source_bytes);
  }
  return largest;
}

bool is_score(const Node& node, const GraphFacts& facts) {
  const OpKind kind = info(node.op).kind;
  if (kind != OpKind::Elementwise && kind != OpKind::View) return node.op == Op::Scores;
  return std::ranges::any_of(node.operands, [&](Value operand) { return facts[operand.node].is_score; });
}

}  // namespace

bool is_free(const Node& node) {
  if (node.op == Op::Constant) {
    return node.type().size() > 0 && node.attributes.literal("value").is_splat();
  }
  return info(node.op).kind == OpKind::View || node.op == Op::DynamicSlice;
}

Value unshaped(Value value) {
  while (only_reshapes(*value.node)) value = value.node->operands[0];
  return value;
}

bool is_strided_slice(const Node& node) {
  if ((node.op != Op::Slice && node.op != Op::DynamicSlice) || node.type().size() == 1) return false;
  const Ints& whole = node.operands[0].shape();
  size_t innermost = whole.size() - 1;
  for (; node.type().shape[innermost] == 1; --innermost) {
    if (whole[innermost] > 1) return true;
  }
  return node.op == Op::Slice && node.attributes.ints("strides")[innermost] > 1;
}

bool is_marked_stored(const Node& node) {
  if (node.op != Op::Barrier) return node.op == Op::Materialize;
  // What is read in order from memory anyway needs no copy for an optimization_barrier.
  const Node& source = *unshaped(node.operands[0]).node;
  const bool is_part = (source.op == Op::Slice || source.op == Op::DynamicSlice) && !is_strided_slice(source);
  const Op origin = is_part ? unshaped(source.operands[0]).node->op : source.op;
  return origin != Op::Parameter && origin != Op::Unpack;
}

double own_cost(const Node& node) {
  if (is_free(node)) return 0;
  if (info(node.op).kind == OpKind::Elementwise) return elementwise_cost(node);
  if (node.op == Op::Concatenate) return 2 * static_cast<double>(node.operands.size());
  if (node.op == Op::Iota) return 1;
  const int64_t points = reduced_points(node);
  return points > kUnrolledReduction ? kReductionCost : 2 + static_cast<double>(points);
}

GraphFacts gather_facts(const Module& module, const Region& body) {
  GraphFacts facts;
  facts.nodes.resize(module.node_count());
  list_nodes(body, facts);
  const std::vector<int> dominators = find_post_dominators(facts);

  std::vector<double> dominated_work(facts.order.size());
  for (size_t position = 0; position < facts.order.size(); ++position) {
    const Node& node = *facts.order[position];
    NodeFacts& own = facts.nodes[node.id];
    own.source_bytes = source_bytes(node, facts);
    own.largest_source_bytes = largest_source_bytes(node, facts);
    own.is_score = is_score(node, facts);
    const size_t updated = node.op == Op::While ? node.operands.size() : updated_operands(node);
    for (const Value operand : std::span(node.operands).first(updated)) {
      int& overwritten_at = facts.nodes[unshaped(operand).node->id].overwritten_at;
      overwritten_at = std::min(overwritten_at, own.position);
    }
    if (is_opaque(node.op) || is_always_root(node.op)) continue;
    const auto size = static_cast<double>(std::max<int64_t>(node.type().size(), 1));
    own.cost = own_cost(node) + dominated_work[position] / size;
    if (dominators[position] >= 0) dominated_work[dominators[position]] += own.cost * size;
  }
  return facts;
}

}  // namespace canter::plan
