#include "compiler/cpu/vector_cost.h"

#include <algorithm>
#include <bit>

#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

constexpr int kLargestRepeatedReduction = 400;  // Instructions, if each lane is to have a copy.
constexpr double kCombining = 2;                // Each step of a reduction waits for the one before.

constexpr double kCacheMiss = 4;
constexpr int64_t kCachedBytes = 1 << 18;

// Whether a load takes each element from another line of a large buffer, as `var` steps.
bool misses_cache(Expr load, Expr var) {
  const int64_t bytes = bytes_of(load->type);
  return std::abs(stride_of(load[0], var).value_or(0)) * bytes >= 64 && LoadView(load).size * bytes > kCachedBytes;
}

// How often something with `vars` runs: once for each step of the innermost of `loops` that it depends on.
double runs(const kernel::VarSet& vars, const Exprs& loops, Expr var, int lanes) {
  double steps = 1;
  double count = 1;
  for (Expr loop : loops) {
    steps *= static_cast<double>(loop == var ? kernel::ceil_div(loop.extent(), lanes) : loop.extent());
    if (vars[loop->imm]) count = steps;
  }
  return count;
}

}  // namespace

int lanes_within(const Target& target, int most, int64_t extent) {
  const auto used = static_cast<unsigned>(std::min<int64_t>(most, extent));
  return static_cast<int>(target.cpu.has_avx512 ? std::bit_ceil(used) : std::bit_floor(used));
}

int lanes_for(const Target& target, const Exprs& roots, Expr var) {
  int widest = 1;
  bool singles = false;
  for (Expr node : kernel::post_order(roots, [&](Expr other) { return other.uses(var); })) {
    if (!node.uses(var) || node->type == Scalar::Index) continue;
    widest = std::max(widest, bytes_of(node->type));
    singles |= node->type == Scalar::F32;
    if (node.is(Kind::Load) && stride_of(node[0], var).value_or(0) != 1) widest = std::max(widest, 4);
  }
  for (Expr root : roots) {
    const bool scatters = root->type == Scalar::Index && stride_of(root, var).value_or(0) != 1;
    widest = std::max(widest, scatters ? 4 : (root->type == Scalar::Index ? 1 : bytes_of(root->type)));
  }
  const int most = target.cpu.vector_bytes / (singles ? 4 : widest);
  return lanes_within(target, most, var.extent());
}

double access_cost(Expr index, Expr var, int lanes) {
  if (const auto stride = stride_of(index, var)) {
    if (*stride == 0 || *stride == 1) return 1;
    if (std::abs(*stride) <= 4) return std::min(2.0 * static_cast<double>(std::abs(*stride)), 2.0 * lanes);
  }
  return 2.0 * lanes;
}

double load_cost(Expr load, Expr var, int lanes) {
  // One nibble from each of a vector of bytes or words.
  const int64_t stride = load.is(Kind::LoadNibble) ? stride_of(load[0], var).value_or(0) : 0;
  if (stride == 2 || stride == 8) return 1;
  // One element for each run of lanes, such as a group's scale.
  kernel::Linear index(load[0]);
  const kernel::Linear moving = index.extract([&](const kernel::Linear::Term& term) { return term.atom.uses(var); });
  if (moving.terms.size() == 1 && moving.terms[0].factor == 1) {
    const Expr atom = moving.terms[0].atom;
    if (atom.is(Kind::FloorDiv) && atom[0] == var && std::has_single_bit(static_cast<uint64_t>(atom->imm))) return 2;
  }
  return access_cost(load[0], var, lanes);
}

double VectorCost::of(const Exprs& roots, const Exprs& loops, Expr var, int lanes) {
  double total = 0;
  for (Expr node : kernel::post_order(roots, [](Expr other) { return !other.is(Kind::Reduce); })) {
    const bool vector = var && node.uses(var);
    double each = cost_of(node);
    if (node.is(Kind::Reduce)) each = choose(node, vector ? var : Expr(), vector ? lanes : 1).cost;
    if (vector && is_load(node)) each = load_cost(node, var, lanes);
    if (!vector && node.is(Kind::Load) && !loops.empty() && misses_cache(node, loops.back())) each = kCacheMiss;
    total += each * runs(node->vars, loops, var, lanes);
  }
  return total;
}

VectorCost::Choice VectorCost::choose(Expr reduce, Expr var, int lanes) {
  const std::tuple key(reduce->id, var ? var->imm : -1, lanes);
  if (const auto found = choices_.find(key); found != choices_.end()) return found->second;

  const kernel::Reduction reduction(reduce);
  const Exprs inside(reduce->args.begin(), reduce->args.end());
  const Exprs loops(reduction.vars.begin(), reduction.vars.end());
  auto cost = [&](Expr along, int width) {
    return of(inside, loops, along, width) + kCombining * runs(loops.back()->vars, loops, along, width);
  };
  Choice best{Expr(), cost(var, lanes)};
  if (reduction.is_simple() && (lanes == 1 || code_size(inside) < kLargestRepeatedReduction)) {
    for (Expr own : loops) {
      const int own_lanes = lanes_for(target_, {reduction.values[0]}, own);
      const int gathering = var ? 3 : 2 * static_cast<int>(std::bit_width(static_cast<unsigned>(own_lanes)));
      const double total = lanes * (cost(own, own_lanes) + gathering);
      if (total < best.cost || (best.var && total == best.cost)) best = {own, total};
    }
  }
  return choices_[key] = best;
}

}  // namespace canter::cpu
