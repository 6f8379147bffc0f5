#include "cpu/vector_cost.h"

#include <algorithm>
#include <bit>

#include "kernel/index.h"

namespace canter::cpu {
namespace {

constexpr size_t kMostRepeatedNodes = 500;  // In all the copies of a reduction that one vector gathers up.

}  // namespace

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
  const int most = target.vector_bytes / (singles ? 4 : widest);
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::min<int64_t>(most, var.extent()))));
}

double access_cost(Expr index, Expr var, int lanes) {
  if (const auto stride = stride_of(index, var)) {
    if (*stride == 0 || *stride == 1) return 1;
    if (std::abs(*stride) <= 4) return std::min(2.0 * static_cast<double>(std::abs(*stride)), 2.0 * lanes);
  }
  return 2.0 * lanes;
}

double VectorCost::runs(const kernel::VarSet& vars, Expr var, int lanes) const {
  double count = 1;
  for (const auto& [number, extent] : extents_) {
    if (vars[number])
      count *= static_cast<double>(var && number == var->imm ? kernel::ceil_div(extent, lanes) : extent);
  }
  return count;
}

double VectorCost::of(const Exprs& roots, Expr var, int lanes) {
  for (Expr node : kernel::post_order(roots)) {
    if (node.is(Kind::Var)) extents_[node->imm] = node.extent();
  }
  double total = 0;
  for (Expr node : kernel::post_order(roots, [](Expr other) { return !other.is(Kind::Reduce); })) {
    const bool vector = var && node.uses(var);
    if (node.is(Kind::Reduce)) {
      total += choose(node, vector ? var : Expr(), vector ? lanes : 1).cost;
      continue;
    }
    const bool loads = node.is(Kind::Load) || node.is(Kind::LoadNibble);
    const double each = loads && vector ? access_cost(node[0], var, lanes) : cost_of(node);
    total += each * runs(node->vars, var, lanes);
  }
  return total;
}

VectorCost::Choice VectorCost::choose(Expr reduce, Expr var, int lanes) {
  const std::tuple key(reduce->id, var ? var->imm : -1, lanes);
  if (const auto found = choices_.find(key); found != choices_.end()) return found->second;

  const kernel::Reduction reduction(reduce);
  const Exprs inside(reduce->args.begin(), reduce->args.end());
  kernel::VarSet all = reduce->vars;
  for (Expr own : reduction.vars) all |= own->vars;
  constexpr double kCombining = 2;  // Each step waits for the one before.
  Choice best{Expr(), of(inside, var, lanes)};
  best.cost += kCombining * runs(all, var, lanes);
  if (reduction.is_simple() &&
      (lanes == 1 || kernel::post_order(inside).size() * std::min(lanes, 4) < kMostRepeatedNodes)) {
    for (Expr own : reduction.vars) {
      const int own_lanes = lanes_for(target_, {reduction.values[0]}, own);
      const double gathering =
          (var ? 3 : 2 * std::bit_width(static_cast<unsigned>(own_lanes))) * runs(reduce->vars, {}, 1);
      const double cost = of(inside, own, own_lanes) + kCombining * runs(all, own, own_lanes) + gathering;
      if (cost < best.cost || (best.var && cost == best.cost)) best = {own, cost};
    }
  }
  return choices_[key] = best;
}

}  // namespace canter::cpu
