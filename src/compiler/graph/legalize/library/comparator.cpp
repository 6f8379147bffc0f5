#include "compiler/graph/legalize/library/comparator.h"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_set>

namespace canter::library {
namespace {

bool is_total_order(const Node& compare) {
  return compare.attributes.find("compare_type") != nullptr && compare.attributes.text("compare_type") == "TOTALORDER";
}

class Recognizer {
 public:
  explicit Recognizer(const Region& comparator)
      : comparator_(comparator), inside_(comparator.nodes.begin(), comparator.nodes.end()) {}

  // Reads `a < b`, or `a < b or (a == b and REST)`. The last comparison need not be strict.
  bool read(Value order, std::vector<SortKey>& keys) {
    if (const auto key = read_comparison(*order.node, /*strict=*/false)) {
      keys.push_back(*key);
      return true;
    }
    if (order.node->op != Op::Or) return false;
    for (int side = 0; side < 2; ++side) {
      const Node& less = *order.node->operands[side].node;
      const Node& otherwise = *order.node->operands[1 - side].node;
      const auto key = read_comparison(less, /*strict=*/true);
      if (!key || otherwise.op != Op::And) continue;
      for (int part = 0; part < 2; ++part) {
        if (!is_tie(*otherwise.operands[part].node, less)) continue;
        keys.push_back(*key);
        return read(otherwise.operands[1 - part], keys);
      }
    }
    return false;
  }

 private:
  static bool is_tie(const Node& equal, const Node& less) {
    return equal.op == Op::Compare && equal.attributes.text("comparison_direction") == "EQ" &&
           is_total_order(equal) == is_total_order(less) && std::ranges::is_permutation(equal.operands, less.operands);
  }

  std::optional<SortKey> read_comparison(const Node& node, bool strict) {
    if (node.op != Op::Compare || is_complex(node.operands[0].dtype())) return std::nullopt;
    const std::string& direction = node.attributes.text("comparison_direction");
    if (direction == "EQ" || direction == "NE" || (strict && direction[1] == 'E')) return std::nullopt;
    for (int first = 0; first < 2; ++first) {
      if (!mirrors(node.operands[first], node.operands[1 - first])) continue;
      return SortKey{node.operands[first], (direction[0] == 'G') == (first == 0), is_total_order(node)};
    }
    return std::nullopt;
  }

  // Whether `b` is to the second element what `a` is to the first. Their parameters alternate.
  bool mirrors(Value a, Value b) {
    const Values& parameters = comparator_.parameters;
    if (const auto found = std::ranges::find(parameters, a); found != parameters.end()) {
      return (found - parameters.begin()) % 2 == 0 && b == found[1];
    }
    if (a.node->op != Op::Constant && !(inside_.contains(a.node) && inside_.contains(b.node))) {
      return a == b && !inside_.contains(a.node);
    }
    const auto [known, added] = mirrored_.try_emplace({a.node->id, b.node->id}, false);
    if (added) {
      known->second =
          a.node->op == b.node->op && a.node->regions.empty() && a.node->types.size() == 1 &&
          a.node->types == b.node->types && a.node->attributes == b.node->attributes &&
          std::ranges::equal(a.node->operands, b.node->operands, [&](Value x, Value y) { return mirrors(x, y); });
    }
    return known->second;
  }

  const Region& comparator_;
  std::unordered_set<const Node*> inside_;
  std::map<std::pair<int, int>, bool> mirrored_;
};

}  // namespace

std::vector<SortKey> find_sort_keys(const Region& comparator) {
  std::vector<SortKey> keys;
  if (!Recognizer(comparator).read(comparator.results[0], keys)) keys.clear();
  return keys;
}

}  // namespace canter::library
