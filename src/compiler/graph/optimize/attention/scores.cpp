// The search starts at each exponential, goes back to the products that it is made from, and then forward to all that
// reads those. In a gradient that leads to a second product, of the result's gradient and the values.
#include "compiler/graph/optimize/attention/scores.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/graph/ir/dimensions.h"

namespace canter::attention {
namespace {

using kernel::Expr;
using kernel::Exprs;

constexpr size_t kMostNodes = 256;   // In a score graph with its masks. Every reader may compute them all.
constexpr size_t kMostProducts = 2;  // For one reader.
constexpr int64_t kShortestSum = 8;  // Shorter ones are better written out.

bool passes_elements_on(const Node& node) {
  return info(node.op).kind == OpKind::Elementwise || is_rearrangement(node);
}

const Ints& dot_dimensions(const Node& dot, size_t side, const char* role) {
  return dot.attributes.ints(fmt::format("{}_{}_dimensions", side == 0 ? "lhs" : "rhs", role));
}

int64_t depth_of(const Node& dot) {
  return product(pick(dot.operands[0].shape(), dot_dimensions(dot, 0, "contracting")));
}

// Who reads each node.
struct Users {
  explicit Users(const Module& module)
      : nodes(module.node_count()), is_result(module.node_count()), regions(module.node_count()) {
    add(module.functions[0].body);
  }

  void add(const Region& region) {
    for (Value result : region.results) is_result[result.node->id] = true;
    for (Node* node : region.nodes) {
      regions[node->id] = &region;
      for (Value operand : node->operands) nodes[operand.node->id].push_back(node);
      for (const Region& inner : node->regions) add(inner);
    }
  }

  std::vector<std::vector<Node*>> nodes;
  std::vector<bool> is_result;
  std::vector<const Region*> regions;
};

class Search {
 public:
  Search(Module& module, const Users& users, const AttentionTuning& tuning, Node& exponential)
      : module_(module), users_(users), tuning_(tuning), region_(users.regions[exponential.id]) {
    look_back(exponential);
  }

  std::optional<ScoreGraph> run() {
    if (!spread() || graph_.products.empty()) return std::nullopt;
    for (Node* node : ends_) {
      std::optional<Reader> reader = as_reader(*node);
      if (!reader) return std::nullopt;
      graph_.readers.push_back(std::move(*reader));
    }
    if (!is_worth_fusing()) return std::nullopt;
    return std::move(graph_);
  }

  const std::vector<Node*>& scores() const { return scores_; }

 private:
  bool is_score(Value value) const { return is_score_.contains(value.node); }

  void add_score(Node& node) {
    if (is_score_.insert(&node).second) scores_.push_back(&node);
  }

  // Adds the products that the node is made from.
  void look_back(Node& node) {
    if (users_.regions[node.id] != region_ || seen_.size() > kMostNodes || !seen_.insert(&node).second) return;
    if (passes_elements_on(node)) {
      for (Value operand : node.operands) look_back(*operand.node);
    } else if (node.op == Op::DotGeneral && node.type().dtype == DType::F32 && is_float(node.operands[0].dtype())) {
      if (depth_of(node) < kShortestSum || depth_of(node) > tuning_.most_depth) return;
      graph_.products.push_back(&node);
      add_score(node);
    }
  }

  // Follows the scores to their readers. False if any is needed in memory.
  bool spread() {
    for (size_t i = 0; i < scores_.size(); ++i) {  // NOLINT(modernize-loop-convert): the list grows.
      const int id = scores_[i]->id;
      if (users_.is_result[id] || scores_.size() > kMostNodes) return false;
      for (Node* user : users_.nodes[id]) {
        if (users_.regions[user->id] != region_) return false;
        if (passes_elements_on(*user)) {
          add_score(*user);
          look_back(*user);
        } else if (std::ranges::find(ends_, user) == ends_.end()) {
          ends_.push_back(user);
        }
      }
    }
    return std::ranges::none_of(scores_, [&](const Node* node) { return needs_same_bits(*node); });
  }

  // Two kernels may round a product differently. The gradient of a maximum, which looks for the score that equals it,
  // might then find none.
  bool needs_same_bits(const Node& node) const {
    return node.op == Op::Compare &&
           std::ranges::none_of(node.operands, [](Value x) { return constant_of(x) != nullptr; });
  }

  std::optional<Reader> as_reader(Node& node) {
    const bool is_dot = node.op == Op::DotGeneral && node.type().dtype == DType::F32;
    if ((!is_dot && plain_reduction(node) == Op::Parameter) || is_score(node.result())) return std::nullopt;
    const size_t side = is_score(node.operands[0]) ? 0 : 1;
    if (is_score(node.operands[1 - side]) || !is_float(node.operands[side].dtype())) return std::nullopt;

    graph_.pool->reuse_vars(0);
    Reader reader = {.node = &node, .side = side, .element = any_element(*graph_.pool, node.operands[side])};
    reader.key_dimensions = is_dot ? dot_dimensions(node, side, "contracting") : node.attributes.ints("dimensions");
    const Ints batch_dimensions = is_dot ? dot_dimensions(node, side, "batching") : Ints();
    Exprs keys;
    Exprs rows;
    for (int64_t i = 0; i < std::ssize(reader.element.indices); ++i) {
      const Expr var = reader.element.indices[i];
      if (var.is(kernel::Kind::Var) && !contains(batch_dimensions, i))
        (contains(reader.key_dimensions, i) ? keys : rows).push_back(var);
    }
    const std::vector<Element> products = products_of(reader.element);
    if (products.empty() || products.size() > kMostProducts) return std::nullopt;
    for (const Element& product : products) {
      if (!keep_shared_rows(product, keys, rows)) return std::nullopt;
    }
    int64_t longest_rows = 1;  // Vectors run along just one dimension.
    for (Expr row : rows) {
      reader.rows *= row.extent();
      longest_rows = std::max(longest_rows, row.extent());
    }

    const Type& scores = reader.element.value.type();
    reader.keys = product(pick(scores.shape, reader.key_dimensions));
    const int64_t columns = node.type().size() / (scores.size() / reader.keys);
    if (longest_rows < tuning_.least_rows || reader.keys < std::max(tuning_.least_keys, kShortestSum) ||
        columns > tuning_.most_depth) {
      return std::nullopt;
    }
    if (keys.size() == 1 && plain_reduction(node) != Op::Maximum)
      reader.softmax = match_softmax(module_, reader.element, keys[0]);
    return reader;
  }

  // The elements of products that a score is made from; none if there are too many ways to them.
  std::vector<Element> products_of(const Element& score) const {
    std::vector<Element> found = {score};
    for (size_t i = 0; i < found.size(); ++i) {
      if (found.size() > kMostNodes) return {};
      const Node& node = found[i].node();
      for (size_t number = 0; node.op != Op::DotGeneral && number < node.operands.size(); ++number) {
        if (!is_score(node.operands[number])) continue;
        Element operand = found[i].operand(number);
        if (std::ranges::find(found, operand) == found.end()) found.push_back(std::move(operand));
      }
    }
    std::erase_if(found, [](const Element& element) { return element.node().op != Op::DotGeneral; });
    return found;
  }

  // Leaves in `rows` those that the product's keys do not depend on. False unless just one operand runs along the keys.
  static bool keep_shared_rows(const Element& product, const Exprs& keys, Exprs& rows) {
    const Node& dot = product.node();
    const auto batch = product.indices.begin() + std::ssize(dot_dimensions(dot, 0, "batching"));
    const auto lhs_end =
        product.indices.begin() + dot.operands[0].type().rank() - std::ssize(dot_dimensions(dot, 0, "contracting"));
    const Element lhs = {dot.operands[0], {product.indices.begin(), lhs_end}};
    Element rhs = {dot.operands[1], {product.indices.begin(), batch}};
    rhs.indices.insert(rhs.indices.end(), lhs_end, product.indices.end());
    if (lhs.uses(keys) == rhs.uses(keys)) return false;
    const Element& keyed = lhs.uses(keys) ? lhs : rhs;
    std::erase_if(rows, [&](Expr row) { return keyed.uses({row}); });
    return true;
  }

  bool is_worth_fusing() const {
    const auto is_online = [](const Reader& reader) {
      return reader.softmax || plain_reduction(*reader.node) == Op::Maximum;
    };
    const Node& product = *graph_.products[0];
    if (std::ranges::none_of(graph_.readers, &Reader::has_values)) return false;
    if (std::ranges::all_of(graph_.readers, is_online)) return product.type().bytes() >= tuning_.least_bytes;

    const int64_t keys_per_depth =
        compares_positions() ? tuning_.recomputed_masked_keys_per_depth : tuning_.recomputed_keys_per_depth;
    const auto is_long = [&](const Reader& reader) { return reader.keys >= keys_per_depth * depth_of(product); };
    return product.type().bytes() >= tuning_.least_recomputed_bytes && std::ranges::all_of(graph_.readers, is_long);
  }

  // Whether the scores depend on the order of two positions, as with a causal mask. Half of them are then skipped.
  bool compares_positions() const {
    const auto is_position = [](Value x) { return is_integer(x.dtype()) && constant_of(x) == nullptr; };
    std::vector<const Node*> sources(scores_.begin(), scores_.end());
    std::unordered_set<const Node*> known = is_score_;
    for (size_t i = 0; i < std::min(sources.size(), 2 * kMostNodes); ++i) {
      const Node& node = *sources[i];
      if (info(node.op).kind != OpKind::Elementwise && !is_reindexing(node)) continue;
      if (node.op == Op::Compare && std::ranges::all_of(node.operands, is_position) && is_square(node.type())) {
        const std::string& direction = node.attributes.text("comparison_direction");
        if (direction != "EQ" && direction != "NE") return true;
      }
      for (Value operand : node.operands) {
        if (known.insert(operand.node).second) sources.push_back(operand.node);
      }
    }
    return false;
  }

  bool is_square(const Type& type) const { return type.size() >= graph_.readers[0].keys * graph_.readers[0].keys / 2; }

  Module& module_;
  const Users& users_;
  const AttentionTuning& tuning_;
  const Region* region_;
  ScoreGraph graph_;
  std::unordered_set<const Node*> seen_;  // By look_back().
  std::unordered_set<const Node*> is_score_;
  std::vector<Node*> scores_;
  std::vector<Node*> ends_;  // Their other users.
};

}  // namespace

std::vector<ScoreGraph> find_score_graphs(Module& module, const AttentionTuning& tuning) {
  const Users users(module);
  std::vector<ScoreGraph> graphs;
  std::unordered_set<const Node*> searched;
  std::unordered_set<const Node*> taken;  // The products and readers of `graphs`.
  walk(module.functions[0].body, [&](Node& node) {
    if (node.op != Op::Exponential || node.type().size() * 4 < tuning.least_bytes || searched.contains(&node)) return;
    Search search(module, users, tuning, node);
    std::optional<ScoreGraph> graph = search.run();
    searched.insert(search.scores().begin(), search.scores().end());
    if (!graph) return;
    // One attention's result may be all that another's scores are made from, and must then be stored.
    std::vector<const Node*> claimed(graph->products.begin(), graph->products.end());
    for (const Reader& reader : graph->readers) claimed.push_back(reader.node);
    if (std::ranges::any_of(claimed, [&](const Node* other) { return taken.contains(other); })) return;
    taken.insert(claimed.begin(), claimed.end());
    graphs.push_back(std::move(*graph));
  });
  return graphs;
}

}  // namespace canter::attention
