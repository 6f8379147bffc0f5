#include <algorithm>
#include <bit>
#include <unordered_map>

#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/legalize/pipeline.h"
#include "compiler/graph/legalize/simplify/rules.h"

namespace canter {
namespace {

// Whether two nodes compute the same. Within their regions, each node stands for its counterpart.
class Matcher {
 public:
  bool same(const Node& a, const Node& b) {
    if (a.op != b.op || a.types != b.types || !same(a.operands, b.operands) || a.attributes != b.attributes)
      return false;
    return std::ranges::equal(a.regions, b.regions, [&](const Region& x, const Region& y) { return same(x, y); });
  }

 private:
  bool same(const Values& a, const Values& b) const {
    return std::ranges::equal(a, b, [&](Value x, Value y) {
      const auto found = counterparts_.find(x.node);
      return x.index == y.index && (found != counterparts_.end() ? found->second : x.node) == y.node;
    });
  }

  bool same(const Region& a, const Region& b) {
    const auto pair = [&](const Node* x, const Node* y) {
      counterparts_[x] = y;
      return same(*x, *y);
    };
    return std::ranges::equal(a.parameters, b.parameters, pair, &Value::node, &Value::node) &&
           std::ranges::equal(a.nodes, b.nodes, pair) && same(a.results, b.results);
  }

  std::unordered_map<const Node*, const Node*> counterparts_;
};

uint64_t hash_of(const Node& node) {
  auto hash = static_cast<uint64_t>(node.op);
  const auto mix = [&](uint64_t value) { hash = std::rotl((hash ^ value) * 0x9E3779B97F4A7C15, 29); };
  for (Value operand : node.operands) mix((uint64_t{1} + operand.index) << 32 | operand.node->id);
  for (const Type& type : node.types) {
    mix(static_cast<uint64_t>(type.dtype));
    for (int64_t size : type.shape) mix(size);
  }
  for (const auto& [name, attribute] : node.attributes.entries()) {
    uint64_t own = attribute.integer().value_or(0);
    if (const auto* values = attribute.as<Ints>()) {
      for (int64_t value : *values) own = own * 1'000'003 + value;
    } else if (const auto* literal = attribute.as<Literal>(); literal != nullptr && !literal->bytes().empty()) {
      const int64_t size = literal->type().size();
      for (int64_t i = 0; i < size && (i == 0 || !literal->is_splat()); i += 1 + size / 16)
        own = own * 31 + literal->bits(i);
    }
    if (const auto* text = attribute.as<std::string>()) own = std::hash<std::string>()(*text);
    hash += own * 0xC2B2AE3D27D4EB4F;  // A sum, since attributes come in any order.
  }
  mix(0);
  return hash;
}

// Simplifies one region. Equal nodes are shared within a region only, so that no value is captured anew.
class Simplifier {
 public:
  Simplifier(Module& module, Region& region) : module_(module), region_(region) {}

  void run() {
    std::vector<Node*> nodes;
    nodes.swap(region_.nodes);
    seen_.reserve(nodes.size());
    for (Node* node : nodes) visit(*node);
    follow_replacements(region_.results);
  }

 private:
  void visit(Node& node) {
    follow_replacements(node.operands);
    if (node.op == Op::Case && inline_known_branch(node)) return;
    if (node.op == Op::While && drop_invariant_carries(node)) return;
    for (Region& nested : node.regions) Simplifier(module_, nested).run();
    if (node.types.size() == 1 && !node.operands.empty() && node.op != Op::While && node.op != Op::CustomCall &&
        node.type().size() > 0) {
      const Value same = info(node.op).kind == OpKind::Elementwise ? apply_identities(node) : merge_views(node);
      if (same) {
        node.replacement = {same};
        return;
      }
      fold_constants(node);
    }
    if (!share(node)) region_.nodes.push_back(&node);
  }

  bool inline_known_branch(Node& node) {
    const Literal* index = constant_of(node.operands[0]);
    if (index == nullptr) return false;
    Region& branch = node.regions[std::min<uint64_t>(index->integer(0), node.regions.size() - 1)];
    for (Node* inner : branch.nodes) visit(*inner);
    node.replacement = branch.results;
    return true;
  }

  // A carry that the body passes on unchanged is its initial value, inside the loop and after it.
  bool drop_invariant_carries(Node& node) {
    const Region& body = node.regions[1];
    if (std::ranges::none_of(sequence(std::ssize(body.results)),
                             [&](size_t i) { return body.results[i] == body.parameters[i]; })) {
      return false;
    }
    Node& loop = *module_.new_node(Op::While);
    loop.location = node.location;
    loop.regions = {{{}, node.regions[0].nodes, node.regions[0].results}, {{}, body.nodes, {}}};
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (body.results[i] == body.parameters[i]) {
        for (Region& region : node.regions) region.parameters[i].node->replacement = {node.operands[i]};
        node.replacement.push_back(node.operands[i]);
        continue;
      }
      node.replacement.push_back(loop.result(static_cast<int>(loop.types.size())));
      loop.operands.push_back(node.operands[i]);
      loop.types.push_back(node.types[i]);
      for (int r : {0, 1}) loop.regions[r].parameters.push_back(node.regions[r].parameters[i]);
      loop.regions[1].results.push_back(body.results[i]);
    }
    visit(loop);
    return true;
  }

  bool share(Node& node) {
    if (has_side_effects(node)) return false;
    constexpr int kProbes = 4;  // Bounds the work where many nodes differ only in what is not hashed.
    uint64_t hash = hash_of(node);
    for (int probe = 0; probe < kProbes; ++probe) {
      const auto [entry, is_new] = seen_.try_emplace(hash++, &node);
      if (is_new) break;
      if (Matcher().same(*entry->second, node)) {
        node.replacement = entry->second->results();
        return true;
      }
    }
    return false;
  }

  Module& module_;
  Region& region_;
  std::unordered_map<uint64_t, Node*> seen_;
};

}  // namespace

void simplify(Module& module) {
  for (Function& function : module.functions) Simplifier(module, function.body).run();
  remove_dead_nodes(module);
  remove_dead_results(module);
}

}  // namespace canter
