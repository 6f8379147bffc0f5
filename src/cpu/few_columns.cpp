// tile_few_columns(): a GEMM with too few columns to pack a panel for. Both operands are read in place, and a tile of
// rows and columns shares its loads, since one load for each product would leave the multipliers idle.
//
//   parallel for each few rows:
//     along:   for each few columns, for each vector of K:  accumulators[row][column] += a[row] * b[column]
//     across:  for each step of K:                          accumulators[row] += broadcast(a[row]) * b
#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/schedule.h"
#include "cpu/vector_cost.h"
#include "kernel/index.h"

namespace canter::cpu {
namespace {

using kernel::Axis;
using kernel::Kernel;

constexpr int64_t kLeastVectorsOfK = 12;  // To pay for summing each accumulator's lanes.
constexpr int kMostRowsAlong = 4;         // Each row is a stream for the prefetcher to follow.
constexpr int kAccumulatorsAcross = 12;   // As many as fit in 16 registers.
constexpr int kMostCode = 1000;           // Instructions in all the copies.

struct Product {
  Expr a, b;  // The loads. `a` is the one with many rows.
  Expr row, column, k;
};

// The innermost axis that `factor` depends on and `other` does not.
Expr own_axis(const Kernel& kernel, Expr factor, Expr other) {
  const auto is_own = [&](const Axis& axis) { return factor.uses(axis.var) && !other.uses(axis.var); };
  const auto axis = std::find_if(kernel.axes.rbegin(), kernel.axes.rend(), is_own);
  return axis == kernel.axes.rend() ? Expr() : axis->var;
}

std::optional<Product> find_product(const Kernel& kernel) {
  const Exprs reductions = kernel::outermost_reductions(roots_of(kernel.stores));
  if (reductions.size() != 1 || !kernel.is_parallel() || bytes_of(reductions[0]->type) < 4) return std::nullopt;
  const kernel::Reduction reduction(reductions[0]);
  const Expr term = reduction.values[0];
  if (reduction.op != Kind::Add || !term.is(Kind::Mul) || !term[0].is(Kind::Load) || !term[1].is(Kind::Load))
    return std::nullopt;
  Product product = {term[0], term[1], own_axis(kernel, term[0], term[1]), own_axis(kernel, term[1], term[0]),
                     reduction.vars.back()};
  if (!product.row || !product.column) return std::nullopt;
  if (product.row.extent() < product.column.extent())
    product = {term[1], term[0], product.column, product.row, product.k};
  return stride_of(product.a[0], product.k) == 1 ? std::optional(product) : std::nullopt;
}

// The rows and columns of the tile that fits the registers and takes the fewest instructions.
std::pair<int, int> choose_tile(const Product& product, const Target& target) {
  std::pair best = {1, 1};
  double least = INFINITY;
  for (int columns = 1; columns <= std::min(product.column.extent(), kernel::kUnrolledPoints); ++columns) {
    // Beside the accumulators, each column and one row are in registers.
    const int fitting = (target.registers - columns - 1) / columns;
    const auto rows = static_cast<int>(std::min<int64_t>({fitting, kMostRowsAlong, product.row.extent()}));
    if (rows == 0) break;
    const double each_step = std::max(rows * columns, rows + columns) + 0.5 * (rows + columns) + 1;
    const double cost = each_step * static_cast<double>(kernel::ceil_div(product.column.extent(), columns)) / rows;
    if (cost < least) std::tie(best, least) = std::pair(std::pair(rows, columns), cost);
  }
  return best;
}

std::optional<std::vector<Loop>> tile_along(Kernel& kernel, const Product& product, const Target& target) {
  const auto [rows, columns] = choose_tile(product, target);
  if (kernel::code_size(roots_of(kernel.stores)) * rows * columns > kMostCode) return std::nullopt;
  return with_innermost(kernel, {{product.row, 1, rows}, {product.column, 1, columns}});
}

std::optional<std::vector<Loop>> tile_across(Kernel& kernel, const Product& product, const Target& target) {
  const int lanes = lanes_within(target, target.lanes(product.a->type), product.column.extent());
  const auto vectors = static_cast<int>(kernel::ceil_div(product.column.extent(), lanes));
  const int rows = kAccumulatorsAcross / vectors;
  if (lanes < 4 || vectors > 2 || product.row.extent() < int64_t{2} * rows ||
      kernel::code_size(roots_of(kernel.stores)) * kAccumulatorsAcross > kMostCode) {
    return std::nullopt;
  }
  const Pieces tiles(product.row, rows);
  const Expr offset = kernel.pool->fresh_var(rows);
  kernel::Substitution cut(product.row, tiles.start + offset);

  // The next tile's rows follow these in memory, and each step prefetches its share of them.
  const int64_t bytes = bytes_of(product.a->type);
  if (stride_of(product.a[0], product.row) == product.k.extent() && product.a->ints[0] * bytes > target.cache_bytes) {
    kernel::Substitution ahead(product.row, tiles.start + rows);
    ahead.set(product.k, product.k * rows);
    cut.set(product.b, make(Kind::Load, product.b->type, std::array{product.b[0], ahead(product.a[0]) * bytes},
                            product.b->imm, std::array{product.b->ints[0], product.b->ints[1], product.a->imm}));
  }
  kernel.stores = substitute(kernel.stores, cut);
  for (kernel::Store& store : kernel.stores)
    store.guard = kernel.in_place ? store.guard & tiles.is_fresh(offset) : store.guard;
  std::erase_if(kernel.axes, [&](const Axis& axis) { return axis.var == product.row; });
  return with_innermost(kernel, {{tiles.number}, {offset, 1, rows}, {product.column, lanes, vectors}});
}

}  // namespace

std::optional<std::vector<Loop>> tile_few_columns(Kernel& kernel, const Target& target) {
  const std::optional<Product> product = find_product(kernel);
  if (!product) return std::nullopt;
  const bool is_long = product->k.extent() >= kLeastVectorsOfK * target.lanes(product->a->type);
  if (stride_of(product->b[0], product->k) == 1 && is_long) return tile_along(kernel, *product, target);
  if (stride_of(product->b[0], product->column) == 1) return tile_across(kernel, *product, target);
  return std::nullopt;
}

}  // namespace canter::cpu
