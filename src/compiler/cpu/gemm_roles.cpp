#include "compiler/cpu/gemm_roles.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "compiler/cpu/microkernels.h"
#include "compiler/cpu/panel.h"
#include "compiler/cpu/vector_cost.h"
#include "compiler/kernel/contraction.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::ceil_div;
using kernel::extents_of;
using kernel::Kernel;
using kernel::Linear;

constexpr double kLikelyShare = 0.75;  // Of a bucket, that a run-time length fills.

constexpr double kStreamedShare = 0.8;  // Of the time, with panels that are one run of memory and need no copy.

bool has_panels(const Roles& roles, int64_t pitch) {
  if (!roles.packed.is(Kind::Load) || roles.column.extent() > pitch) return false;
  const LoadView load(roles.packed);
  const bool is_inside = load.index->lo >= 0 && load.index->hi + pitch - roles.column.extent() < load.size;
  if (load.is_written || !is_inside || stride_of(load.index, roles.column) != 1) return false;
  for (Expr step : std::views::reverse(kernel::Reduction(roles.reduce).vars)) {
    if (stride_of(load.index, step) != pitch) return false;
    pitch *= step.extent();
  }
  return true;
}

double likely_points(const Kernel& kernel, const Exprs& vars) {
  const size_t lengths = limits_along(kernel, vars).size();
  return static_cast<double>(product(extents_of(vars))) * std::pow(kLikelyShare, lengths);
}

// Each run of columns that a run-time length cuts short wastes half a panel.
double likely_panels(const Kernel& kernel, Expr column, int64_t width) {
  const auto all = static_cast<double>(ceil_div(column.extent(), width));
  const kernel::Limits limits = limits_along(kernel, {column});
  if (limits.empty()) return all;
  const int64_t runs = column.extent() / (limits[0].stride * limits[0].extent);
  const double share = likely_points(kernel, {column}) / static_cast<double>(column.extent()) / kLikelyShare;
  const double filled = kLikelyShare * static_cast<double>(column.extent()) / static_cast<double>(width);
  return share * std::min(all, filled + static_cast<double>(runs) / 2);
}

// Chooses the panel's width and how to pack it, and estimates the cycles for one step of all rows and columns.
void price(Roles& roles, const Kernel& kernel, const Target& target, bool is_packed_once) {
  const kernel::Reduction reduction(roles.reduce);
  const int lanes = target.lanes(roles.reduce->type);
  const double rows = likely_points(kernel, roles.rows);
  const double outer = likely_points(kernel, roles.outer);

  const double by_column = packing_cost(roles.packed, roles.column, lanes);
  const double by_k = packing_cost(roles.packed, reduction.vars.back(), lanes) + kTransposing;
  roles.transposes = by_k < by_column;
  double epilogue = 0;
  for (const kernel::Store& store : kernel.stores) epilogue += 2 * access_cost(store.index, roles.column, lanes);
  if (roles.by_rows) epilogue = 2 * kTransposing * static_cast<double>(kernel.stores.size());

  // A direct operand that is out of cache, and has each step in another line, keeps a tile waiting.
  const bool strided = std::abs(stride_of(roles.direct[0], reduction.vars.back()).value_or(1)) >= 16;
  const double waiting =
      strided && LoadView(roles.direct).size * bytes_of(roles.direct->type) > 2 * target.cpu.l2_bytes ? 24 : 0;

  roles.cost = 0;
  for (int vectors = 1; vectors <= most_panel_vectors(target); ++vectors) {
    const Microkernel multiplier = choose_multiplier(roles.reduce, roles.direct, vectors, target);
    const int tile = tile_rows(target, multiplier);
    const int across = tile_vectors(target, vectors);
    if (vectors % across != 0) continue;
    const double panels = likely_panels(kernel, roles.column, int64_t{vectors} * lanes);
    const double multiplying = vectors / std::sqrt(multiplier.words);  // An estimate for matrix instructions.
    const double each_row = multiplying * std::max(1.0, 0.6 * (1 + across) / across) + (waiting + 0.5) / tile;
    const double padded_rows = std::ceil(rows / tile) * tile;
    const bool is_prepacked = is_packed_once || has_panels(roles, int64_t{vectors} * lanes);
    const double packs = is_prepacked ? 0 : std::ceil(rows / kMostRows) * std::min(by_column, by_k) * vectors;
    const double stores = rows * epilogue * vectors / static_cast<double>(reduction.points());
    const double cost =
        outer * panels * (padded_rows * each_row + packs + stores) * (is_prepacked ? kStreamedShare : 1);
    if (vectors > 1 && cost > roles.cost) continue;
    std::tie(roles.vectors, roles.multiplier, roles.cost) = std::tuple(vectors, multiplier, cost);
    roles.is_prepacked = roles.multiplier.streams = is_prepacked;
  }
}

// If the stores run along the rows and not the columns, keeps as rows only the axes that they run through unbroken.
void follow_stores(Roles& roles, const kernel::Store& store) {
  if (stride_of(store.index, roles.column) == 1) return;
  int64_t run = 1;
  auto first = roles.rows.end();
  while (first != roles.rows.begin() && stride_of(store.index, first[-1]) == run) run *= (--first)->extent();
  if (run < kSlabRows) return;
  roles.by_rows = true;
  roles.outer.insert(roles.outer.end(), roles.rows.begin(), first);
  roles.rows.erase(roles.rows.begin(), first);
}

}  // namespace

std::optional<Expr> take_k_terms(Linear& index, const Roles& roles) {
  kernel::VarSet steps;
  for (Expr var : kernel::Reduction(roles.reduce).vars) steps |= var->vars;
  const Expr taken = index.extract([&](const Linear::Term& term) { return (term.atom->vars & steps).any(); }).build();
  if (std::ranges::any_of(roles.rows, [&](Expr row) { return taken.uses(row); })) return std::nullopt;
  return taken;
}

bool has_panels(const Roles& roles, const Target& target) {
  return has_panels(roles, int64_t{target.lanes(roles.reduce->type)} * roles.vectors);
}

std::optional<Roles> choose_roles(const Kernel& kernel, const Target& target,
                                  const std::function<bool(Expr)>& is_packed_once) {
  const std::optional<kernel::Contraction> found = find_contraction(kernel);
  if (!found || !found->is_gemm() || found->multiply == Kind::WideMul) return std::nullopt;

  std::optional<Roles> best;
  for (const kernel::Contraction& sum : {*found, found->transposed()}) {
    const Roles roles{.reduce = sum.reduce, .direct = sum.lhs, .packed = sum.rhs, .rows = sum.m};
    if (!sum.lhs.is(Kind::Load) || !in_range(sum.lhs[0], LoadView(sum.lhs).size).is_constant(1)) continue;
    if (Linear index(sum.lhs[0]); !take_k_terms(index, roles)) continue;
    for (Expr column : sum.n) {
      Roles choice = roles;
      choice.column = column;
      for (const kernel::Axis& axis : kernel.axes) {
        if (axis.var != column && std::ranges::count(sum.m, axis.var) == 0) choice.outer.push_back(axis.var);
      }
      follow_stores(choice, kernel.stores[0]);
      price(choice, kernel, target, is_packed_once && is_packed_once(sum.rhs));
      if (!best || choice.cost < best->cost) best = choice;
    }
  }
  return best;
}

}  // namespace canter::cpu
