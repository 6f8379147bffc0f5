// share_softmax_statistics(). An Attention with values computes each row's maximum and sum anyway. It hands them on as
// two more results, which repeat them for each column so that all its results have one shape.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/attention/elements.h"
#include "compiler/graph/optimize/passes.h"
#include "compiler/kernel/index.h"

namespace canter {
namespace {

// Where an Attention's rows and keys lie in the array that its scores are a rearrangement of.
struct Layout {
  bool has_same_rows(const Layout& other) const {
    return scores == other.scores && keys == other.keys && key_stride == other.key_stride;
  }

  Value scores;
  int64_t keys = 1;
  int64_t key_stride = 0;
  Ints rows;  // The result's dimensions but for its columns, in the order that they have in `scores`.
};

std::optional<Layout> layout_of(const Node& node) {
  if (node.op != Op::Attention || !node.attributes.flag("softmax")) return std::nullopt;
  kernel::Pool pool;
  const attention::Element any = attention::any_element(pool, node.operands[0]);
  attention::Path path = {any};
  path.skip_copies();
  const kernel::Expr place = kernel::flatten(pool, path.end.indices, path.end.value.shape());
  Ints strides;
  for (const kernel::Expr var : any.indices) {
    const std::optional<int64_t> stride = var.is(kernel::Kind::Var) ? stride_of(place, var) : 0;
    if (!stride) return std::nullopt;
    strides.push_back(*stride);
  }

  Layout layout = {.scores = path.end.value};
  const Ints& keys = node.attributes.ints("lhs_contracting_dimensions");
  for (const int64_t key : keys) {
    layout.keys *= any.value.shape()[key];
    layout.key_stride += strides[key];  // With softmax, only one is longer than 1.
  }
  const Ints& batch = node.attributes.ints("lhs_batching_dimensions");
  const Ints kept = concatenated(batch, other_dimensions(std::ssize(strides), concatenated(batch, keys)));
  layout.rows = sequence(std::ssize(kept));
  std::ranges::sort(layout.rows, {}, [&](int64_t row) { return std::pair(-strides[kept[row]], row); });
  return layout;
}

// Moves `node`, and whatever reads it, to after `provider`. False if that is not possible.
bool move_after(Region& region, const Node* node, const Node* provider) {
  const auto first = std::ranges::find(region.nodes, node);
  const auto last = std::ranges::find(region.nodes, provider);
  if (last < first) return true;
  std::unordered_set<const Node*> moving = {node};
  const auto moves = [&](const Values& values) {
    return std::ranges::any_of(values, [&](Value value) { return moving.contains(value.node); });
  };
  std::vector<Node*> before;
  std::vector<Node*> after;
  for (auto other = first; other <= last; ++other) {
    if (moves((*other)->operands) || moves(captured_values(**other))) moving.insert(*other);
    const bool is_moving = moving.contains(*other);
    if (is_moving && (*other == provider || has_side_effects(**other))) return false;
    (is_moving ? after : before).push_back(*other);
  }
  std::ranges::copy(after, std::ranges::copy(before, first).out);
  return true;
}

// Gives the provider its maximum and sum as its last two results, unless it has them there.
void add_statistics(Node& provider) {
  Region& epilogue = provider.regions[0];
  if (provider.types.size() > 1) return;
  epilogue.results.insert(epilogue.results.end(), {epilogue.parameters[0], epilogue.parameters[1]});
  provider.types.resize(3, Type(provider.type()));
}

struct Source {
  Node* provider;
  Ints provider_rows, rows;
};

Value statistic(Builder& builder, const Source& source, int number, const Type& type) {
  const Value repeated = source.provider->result(1 + number);
  const Ints row_shape(repeated.shape().begin(), repeated.shape().begin() + std::ssize(source.provider_rows));
  Ints first_column = row_shape;
  first_column.resize(repeated.shape().size(), 1);
  const Value once = builder.reshape(builder.slice(repeated, Ints(first_column.size(), 0), first_column), row_shape);
  const Value in_order = builder.reshape(builder.transpose(once, source.provider_rows), pick(type.shape, source.rows));
  Ints inverse(source.rows.size());
  for (size_t i = 0; i < inverse.size(); ++i) inverse[source.rows[i]] = static_cast<int64_t>(i);
  return builder.transpose(in_order, inverse);
}

void find_sources(Region& region, std::unordered_map<const Node*, Source>& sources) {
  std::vector<std::pair<Node*, Layout>> providers;
  std::vector<std::pair<Node*, Layout>> statistics;
  for (Node* node : region.nodes) {
    for (Region& inner : node->regions) find_sources(inner, sources);
    std::optional<Layout> layout = layout_of(*node);
    const bool has_values = node->operands.size() > 1;
    if (layout && (!has_values || node->types.size() == 1))
      (has_values ? providers : statistics).emplace_back(node, std::move(*layout));
  }
  for (const auto& [node, layout] : statistics) {
    for (const auto& [provider, theirs] : providers) {
      if (!layout.has_same_rows(theirs) || !move_after(region, node, provider)) continue;
      add_statistics(*provider);
      sources[node] = {provider, theirs.rows, layout.rows};
      break;
    }
  }
}

}  // namespace

void share_softmax_statistics(Module& module) {
  std::unordered_map<const Node*, Source> sources;
  find_sources(module.functions[0].body, sources);
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    const auto found = sources.find(&node);
    if (found == sources.end()) return std::nullopt;
    return Values{statistic(builder, found->second, 0, node.type()), statistic(builder, found->second, 1, node.type())};
  });
}

}  // namespace canter
