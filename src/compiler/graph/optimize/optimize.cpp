#include "compiler/graph/optimize/optimize.h"

#include <algorithm>
#include <bitset>

#include "compiler/graph/legalize/pipeline.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

struct Pass {
  std::string_view name;
  std::function<void(Module&)> run;
  std::vector<Op> ops;  // It is skipped if the module has none of these.
  bool suits_target = true;
};

bool has_any(const Module& module, const std::vector<Op>& ops) {
  std::bitset<kOpCount> wanted;
  for (Op op : ops) wanted.set(static_cast<size_t>(op));
  bool found = ops.empty();
  if (!found) walk(module.functions[0].body, [&](const Node& node) { found |= wanted[static_cast<size_t>(node.op)]; });
  return found;
}

}  // namespace

void optimize(Module& module, const Target& target, Dump& dump) {
  using enum Op;
  const auto run = [&](std::initializer_list<Pass> passes) {
    for (const Pass& pass : passes) {
      if (pass.suits_target && has_any(module, pass.ops)) run_pass(dump, pass.name, module, pass.run);
    }
  };
  const auto widen = [&](Module& it) { widen_accumulation(it, target); };
  const auto attend = [&](Module& it) { fuse_attention(it, target.tuning.attention); };
  const int64_t busy_lines = target.tuning.busy_scan_lines;
  const auto block_scans = [&](Module& it) { block_scans_of_few_lines(it, busy_lines); };

  const int nodes_before = module.node_count();
  run({
      {"pack-nibbles", pack_nibbles},
      {"meet-accuracies", meet_accuracies, {}, target.has_f64},
      {"narrow-to-picks", narrow_to_picks, {DotGeneral}},
      {"separate-results", separate_results, {Reduce, ReduceWindow, Scatter}},
      {"rejoin-split-sums", rejoin_split_sums, {Scatter, DynamicUpdateSlice}},
      {"add-in-place", add_in_place, {Scatter, DynamicUpdateSlice, Pad}},
      {"find-scans", find_scans, {ReduceWindow}},
      {"expand-ffts", expand_ffts, {CustomCall}, !target.shares_host_memory},
      {"find-arg-extremes", find_arg_extremes, {Reduce}},
      {"lower-select-and-scatter", lower_select_and_scatter, {SelectAndScatter}},
      {"group-repeated-batches", group_repeated_batches, {DotGeneral}},
      {"contract-in-integers", [&](Module& it) { contract_in_integers(it, target); }, {DotGeneral, Convolution}},
      {"widen-accumulation", widen, {DotGeneral, Convolution, Reduce, ReduceWindow, Scan, Scatter}},
      {"fuse-attention", attend, {Exponential}, target.tuning.attention.least_rows > 0},
      {"share-softmax-statistics", share_softmax_statistics, {Attention}},
      {"block-formula-scans", block_formula_scans, {Scan}},
      {"block-scans", block_scans, {Scan}, busy_lines > 0},
      {"put-channels-last", put_channels_last, {Convolution}, target.tuning.prefers_channels_last},
      {"lower-convolutions", lower_convolutions, {Convolution}},
      {"lay-out-operands", lay_out_operands, {DotGeneral}},
      {"use-winograd", use_winograd, {Convolution}, target.tuning.prefers_channels_last},
      {"split-reductions", split_reductions, {Reduce, DotGeneral}},
      {"lay-out-words", [&](Module& it) { lay_out_words(it, target); }, {DotGeneral, Convolution}},
      {"choose-updates", choose_updates, {Scatter, DynamicUpdateSlice}},
      {"rewrite-updates", rewrite_updates, {Scatter, DynamicUpdateSlice}},
      {"hoist-invariants", hoist_invariants, {While}},
  });
  if (module.node_count() != nodes_before) run_pass(dump, "simplify-again", module, simplify);
  run({
      {"store-frozen-values", store_frozen_values, {DotGeneral, Convolution}, target.tuning.prepared_bytes > 0},
      {"skip-overwritten-inits", skip_overwritten_inits, {While}},
      {"concatenate-in-place", concatenate_in_place, {Concatenate}},
  });
}

}  // namespace canter
