#include "optimize/optimize.h"

#include <algorithm>
#include <bitset>

#include "optimize/passes.h"
#include "passes/pipeline.h"

namespace canter {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(Module&);
  std::vector<Op> ops;          // It is skipped if the module has none of these.
  std::vector<Processor> only;  // If not empty, it is for these alone.
};

bool has_any(const Module& module, const std::vector<Op>& ops) {
  std::bitset<kOpCount> wanted;
  for (Op op : ops) wanted.set(static_cast<size_t>(op));
  bool found = ops.empty();
  if (!found) walk(module.functions[0].body, [&](const Node& node) { found |= wanted[static_cast<size_t>(node.op)]; });
  return found;
}

}  // namespace

void optimize(Module& module, Processor processor, Dump& dump) {
  using enum Op;
  using enum Processor;
  static const std::vector<Pass> kPasses = {
      {"pack-nibbles", pack_nibbles, {}},
      {"separate-results", separate_results, {Reduce, ReduceWindow, Scatter}},
      {"add-in-place", add_in_place, {Scatter, DynamicUpdateSlice, Pad}},
      {"find-scans", find_scans, {ReduceWindow}},
      {"expand-ffts", expand_ffts, {CustomCall}, {Gpu}},
      {"find-arg-extremes", find_arg_extremes, {Reduce}},
      {"lower-select-and-scatter", lower_select_and_scatter, {SelectAndScatter}},
      {"pair-integers", pair_integers, {DotGeneral, Convolution}, {Cpu, BfloatCpu}},
      {"pair-bfloats", pair_bfloats, {DotGeneral, Convolution}, {BfloatCpu}},
      {"widen-accumulation", widen_accumulation, {DotGeneral, Convolution, Reduce, ReduceWindow, Scan, Scatter}},
      {"block-formula-scans", block_formula_scans, {Scan}},
      {"block-scans", block_scans_of_few_lines, {Scan}, {Gpu}},
      {"lower-convolutions", lower_convolutions, {Convolution}},
      {"lay-out-operands", lay_out_operands, {DotGeneral}},
      {"split-reductions", split_reductions, {Reduce, DotGeneral}},
      {"choose-updates", choose_updates, {Scatter, DynamicUpdateSlice}},
      {"rewrite-updates", rewrite_updates, {Scatter, DynamicUpdateSlice}},
      {"hoist-invariants", hoist_invariants, {While}},
  };
  const auto print = [&] { return to_string(module); };
  const int nodes_before = module.node_count();
  for (const Pass& pass : kPasses) {
    if ((pass.only.empty() || std::ranges::count(pass.only, processor) > 0) && has_any(module, pass.ops))
      dump.stage(pass.name, [&] { pass.run(module); }, print);
  }
  if (module.node_count() != nodes_before) dump.stage("simplify-again", [&] { simplify(module); }, print);
  if (has_any(module, {While})) dump.stage("skip-overwritten-inits", [&] { skip_overwritten_inits(module); }, print);
  dump.stage("concatenate-in-place", [&] { concatenate_in_place(module); }, print);
  if (processor == Gpu) dump.stage("count-trips", [&] { count_trips(module); }, print);
}

}  // namespace canter
