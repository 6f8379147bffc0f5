// choose_dot_tiles(): a few GEMVs side by side, where K runs along memory in both operands. Vectors run along K, and a
// tile of rows and columns shares its loads, since one load for each product would leave the multipliers idle.
//
//   parallel for each few rows:
//     for each few columns:
//       for each vector of K: accumulators[row][column] += a[row] * b[column]
//       sum each accumulator's lanes, and run the epilogue
#include <algorithm>

#include "cpu/schedule.h"
#include "kernel/index.h"

namespace canter::cpu {
namespace {

constexpr int64_t kLeastVectorsOfK = 12;  // To pay for summing each accumulator's lanes.
constexpr int kMostRows = 4;              // Each is a stream for the prefetcher to follow.
constexpr int kMostCode = 1000;           // Instructions in all the copies.

}  // namespace

std::optional<std::vector<Loop>> choose_dot_tiles(kernel::Kernel& kernel, const Target& target) {
  const Exprs roots = roots_of(kernel.stores);
  const Exprs reductions = kernel::outermost_reductions(roots);
  if (reductions.size() != 1 || !kernel.is_parallel() || !is_real(reductions[0]->type)) return std::nullopt;
  const kernel::Reduction reduction(reductions[0]);
  const Expr term = reduction.values[0];
  const Expr k = reduction.vars.back();
  const auto runs_along_k = [&](Expr factor) { return factor.is(Kind::Load) && stride_of(factor[0], k) == 1; };
  if (reduction.op != Kind::Add || !term.is(Kind::Mul) || !std::ranges::all_of(term->args, runs_along_k) ||
      k.extent() < kLeastVectorsOfK * target.lanes(term->type)) {
    return std::nullopt;
  }

  // The innermost axis that each factor has to itself.
  Exprs own;
  for (const size_t side : {0, 1}) {
    const auto is_own = [&](const kernel::Axis& axis) { return term[side].uses(axis.var) && !term[1 - side].uses(axis.var); };
    const auto axis = std::find_if(kernel.axes.rbegin(), kernel.axes.rend(), is_own);
    if (axis == kernel.axes.rend()) return std::nullopt;
    own.push_back(axis->var);
  }
  const auto [column, row] = std::ranges::minmax(own, {}, &Expr::extent);
  const int accumulators = target.registers * 3 / 4;
  const auto all_columns = static_cast<int>(std::min(column.extent(), kernel::kUnrolledPoints));
  const int columns = 2 * all_columns <= accumulators ? all_columns : (all_columns + 1) / 2;
  const auto rows = static_cast<int>(std::min<int64_t>({accumulators / columns, kMostRows, row.extent()}));
  if (row == column || kernel::code_size(roots) * rows * columns > kMostCode) return std::nullopt;

  for (Expr var : {row, column})
    std::ranges::stable_partition(kernel.axes, [&](const kernel::Axis& axis) { return axis.var != var; });
  std::vector<Loop> loops;
  for (const kernel::Axis& axis : kernel.axes) loops.push_back({axis.var});
  loops.end()[-2].copies = rows;
  loops.back().copies = columns;
  return loops;
}

}  // namespace canter::cpu
