// fuse_attention(): each reader of a score graph becomes an Attention. In the forward pass the product with the values
// takes its softmax in, which leaves the maximum and the sum unused. In a gradient they stay, as one more Attention,
// and the other readers compute the weights again from them.
#include <cmath>
#include <unordered_map>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/attention/scores.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"
#include "support/parts.h"

namespace canter {
namespace {

using attention::Path;
using attention::Reader;

constexpr int64_t kShortestPart = 256;  // Keys. Each part also writes three numbers for each of its results.

// An Attention before it is built.
struct Call {
  // The dimensions of the scores that are rows, and those of the values that are columns.
  Ints rows() const { return other_dimensions(scores.type().rank(), concatenated(batch, keys)); }
  Ints columns() const { return other_dimensions(values.type().rank(), concatenated(value_batch, value_keys)); }
  Ints shape() const {
    const Ints of_scores = pick(scores.shape(), concatenated(batch, rows()));
    return values ? concatenated(of_scores, pick(values.shape(), columns())) : of_scores;
  }

  Value scores;
  Ints batch, keys;
  Value values;
  Ints value_batch, value_keys;
  bool has_softmax = false;
  DType weight_type = DType::F32;
};

// Makes the results from the maximum, the sum and the weighted sum, or from those of them that there are.
using Epilogue = std::function<Values(Builder&, const Values& totals)>;

Values keep_totals(Builder&, const Values& totals) { return totals; }

Values build(Builder& builder, const Call& call, const Epilogue& epilogue) {
  const size_t total_count = 1 + (call.has_softmax ? 1 : 0) + (call.values ? 1 : 0);
  Region region = builder.region(std::vector(total_count, Type(DType::F32, {})), epilogue);
  const std::vector types(region.results.size(), Type(DType::F32, call.shape()));
  const Attributes attributes = {{"lhs_batching_dimensions", call.batch},
                                 {"lhs_contracting_dimensions", call.keys},
                                 {"rhs_batching_dimensions", call.value_batch},
                                 {"rhs_contracting_dimensions", call.value_keys},
                                 {"softmax", call.has_softmax},
                                 {"weight_type", static_cast<int64_t>(call.weight_type)}};
  const Values operands = call.values ? Values{call.scores, call.values} : Values{call.scores};
  return builder.node(Op::Attention, operands, types, attributes, {std::move(region)})->results();
}

// How many keys each part gets, so that the device is busy. All of them, if it is so already.
int64_t keys_in_part(const Call& call, int64_t shared_rows, const AttentionTuning& tuning) {
  const int64_t keys = call.scores.shape()[call.keys[0]];
  const int64_t groups = call.scores.type().size() / keys / shared_rows;
  const int64_t tiles = groups * ((shared_rows + tuning.tile_rows - 1) / tuning.tile_rows);
  const int64_t parts = std::min(tuning.busy_tiles / tiles, keys / kShortestPart);
  if (parts < 2) return keys;
  const int64_t length = part_length(keys, keys / parts);
  return keys % length == 0 ? length : keys;
}

// Flash-decoding: the outer half of the keys becomes a batch dimension, and the parts' totals are then merged.
Values build_in_parts(Builder& builder, Call call, int64_t length, const Epilogue& epilogue) {
  const auto split = [&](Value& x, Ints& batch, Ints& keys) {
    const int64_t key = keys[0];
    x = cut(builder, x, key, length, builder.splat({x.dtype(), {}}, 0));
    for (int64_t& dimension : batch) dimension += dimension > key ? 1 : 0;
    batch.insert(batch.begin(), key);
    keys = {key + 1};
  };
  split(call.scores, call.batch, call.keys);
  split(call.values, call.value_batch, call.value_keys);
  const Values parts = build(builder, call, keep_totals);

  const Type scalar(DType::F32, {});
  const Value maximum = builder.reduce(Op::Maximum, parts[0], builder.splat(scalar, -HUGE_VAL), {0});
  const Value is_empty = builder.compare("EQ", maximum, builder.splat(maximum.type(), -HUGE_VAL));
  const Value shift = builder.select(is_empty, builder.splat(maximum.type(), 0), maximum);
  const Value shifts = builder.broadcast(shift, parts[0].shape(), shifted(sequence(shift.type().rank()), 1));
  const Value decay = builder.unary(Op::Exponential, builder.binary(Op::Subtract, parts[0], shifts));
  const auto merged = [&](Value sums) {
    return builder.reduce(Op::Add, builder.binary(Op::Multiply, sums, decay), builder.splat(scalar, 0), {0});
  };
  return epilogue(builder, {maximum, merged(parts[1]), merged(parts[2])});
}

// The maximum and the sum of one softmax give equal nodes, which simplify() then shares.
Value replace_reduce(Builder& builder, const Reader& reader) {
  const bool is_maximum = attention::plain_reduction(*reader.node) == Op::Maximum;
  Path scores = reader.softmax ? reader.softmax->scores : Path{reader.element};
  scores.skip_copies();
  const Call call = {
      .scores = scores.rearranged(builder), .keys = reader.key_dimensions, .has_softmax = is_maximum || reader.softmax};
  const Values totals = build(builder, call, keep_totals);
  return reader.softmax ? sum_of_weights(builder, *reader.softmax, {totals[0], totals[1]}) : totals[0];
}

Value replace_dot(Builder& builder, const Reader& reader, const AttentionTuning& tuning) {
  const Node& dot = *reader.node;
  const std::string ours = reader.side == 0 ? "lhs" : "rhs";
  const std::string theirs = reader.side == 0 ? "rhs" : "lhs";
  Path weights = {reader.element};
  weights.skip_roundings();
  const Call call = {.scores = (reader.softmax ? reader.softmax->scores : weights).rearranged(builder),
                     .batch = dot.attributes.ints(ours + "_batching_dimensions"),
                     .keys = reader.key_dimensions,
                     .values = dot.operands[1 - reader.side],
                     .value_batch = dot.attributes.ints(theirs + "_batching_dimensions"),
                     .value_keys = dot.attributes.ints(theirs + "_contracting_dimensions"),
                     .has_softmax = reader.softmax.has_value(),
                     .weight_type = weights.narrowest};
  const Epilogue epilogue = [&](Builder& inner, const Values& totals) {
    if (!reader.softmax) return Values{totals.back()};
    return Values{rescale(inner, *reader.softmax, {totals[0], totals[1]}, totals[2])};
  };
  const bool may_split = call.has_softmax && call.keys.size() == 1;
  const int64_t length = may_split ? keys_in_part(call, reader.rows, tuning) : 0;
  const bool splits = may_split && length < call.scores.shape()[call.keys[0]];
  const Value result = (splits ? build_in_parts(builder, call, length, epilogue) : build(builder, call, epilogue))[0];
  if (reader.side == 0) return result;

  // The dot had the values first, so its columns come before its rows.
  const int64_t batch_rank = std::ssize(call.batch);
  const int64_t row_rank = std::ssize(call.rows());
  const Ints columns = shifted(sequence(std::ssize(call.columns())), batch_rank + row_rank);
  const Ints rows = shifted(sequence(row_rank), batch_rank);
  return builder.transpose(result, concatenated(concatenated(sequence(batch_rank), columns), rows));
}

}  // namespace

void fuse_attention(Module& module, const AttentionTuning& tuning) {
  const std::vector<attention::ScoreGraph> graphs = attention::find_score_graphs(module, tuning);
  if (graphs.empty()) return;
  std::unordered_map<const Node*, const Reader*> readers;
  for (const attention::ScoreGraph& graph : graphs) {
    for (Node* product : graph.products) product->op = Op::Scores;
    for (const Reader& reader : graph.readers) readers[reader.node] = &reader;
  }

  // Formulas are read from the graph as it was, so no node is replaced until all the replacements have been built.
  std::unordered_map<const Node*, Value> replacements;
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (const auto found = readers.find(&node); found != readers.end()) {
      const Reader& reader = *found->second;
      replacements[&node] =
          reader.has_values() ? replace_dot(builder, reader, tuning) : replace_reduce(builder, reader);
    }
    return std::nullopt;
  });
  rewrite(module, [&](Builder&, Node& node) -> std::optional<Values> {
    const auto found = replacements.find(&node);
    return found == replacements.end() ? std::nullopt : std::optional(Values{found->second});
  });
  remove_dead_nodes(module);
}

}  // namespace canter
