// tile_few_columns(): a GEMM with too few columns to pack a panel for. Both operands are read in place, and a tile of
// rows and columns shares its loads, since one load for each product would leave the multipliers idle.
//
//   parallel for each few rows:
//     along:   for each few columns, for each vector of K:  accumulators[row][column] += a[row] * b[column]
//     across:  for each step of K:                          accumulators[row] += broadcast(a[row]) * b
#include <algorithm>
#include <cmath>

#include "compiler/cpu/schedule.h"
#include "compiler/cpu/vector_cost.h"
#include "compiler/kernel/contraction.h"
#include "compiler/kernel/index.h"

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

std::optional<Product> find_product(const Kernel& kernel) {
  std::optional<kernel::Contraction> sum = find_contraction(kernel);
  if (!sum || sum->multiply != Kind::Mul || sum->m.empty() || sum->n.empty()) return std::nullopt;
  if (!sum->lhs.is(Kind::Load) || !sum->rhs.is(Kind::Load)) return std::nullopt;
  if (sum->m.back().extent() < sum->n.back().extent()) sum = sum->transposed();
  if (stride_of(sum->lhs[0], sum->k.back()) != 1) return std::nullopt;
  return Product{sum->lhs, sum->rhs, sum->m.back(), sum->n.back(), sum->k.back()};
}

// The rows and columns of the tile that fits the registers and takes the fewest instructions.
std::pair<int, int> choose_tile(const Product& product, const Target& target) {
  std::pair best = {1, 1};
  double least = INFINITY;
  for (int columns = 1; columns <= std::min(product.column.extent(), kernel::kUnrolledPoints); ++columns) {
    // Beside the accumulators, each column and one row are in registers.
    const int fitting = (target.cpu.registers - columns - 1) / columns;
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
  if (stride_of(product.a[0], product.row) == product.k.extent() &&
      LoadView(product.a).size * bytes > target.cpu.l2_bytes) {
    kernel::Substitution ahead(product.row, tiles.start + rows);
    ahead.set(product.k, product.k * rows);
    cut.set(product.b, with_prefetched_byte(product.b, LoadView(product.a).buffer, ahead(product.a[0]) * bytes));
  }
  kernel.stores = substitute(kernel.stores, cut);
  for (kernel::Store& store : kernel.stores)
    store.guard = kernel.in_place ? store.guard & tiles.is_fresh(offset) : store.guard;
  std::erase_if(kernel.axes, [&](const Axis& axis) { return axis.var == product.row; });
  return with_innermost(kernel, {{tiles.number}, {offset, 1, rows}, {product.column, lanes, vectors}});
}

}  // namespace

bool move_few_columns_inward(Kernel& kernel, const std::vector<Loop>& loops, const Target& target) {
  const std::optional<kernel::Contraction> found = find_contraction(kernel);
  if (!found) return false;
  const kernel::Contraction sum = found->m_size() >= found->n_size() ? *found : found->transposed();
  const Expr large = largest_load(sum.lhs);
  const bool is_uncached = large && LoadView(large).size * bytes_of(large->type) > target.cpu.l2_bytes;
  const auto is_column = [&](Expr var) { return std::ranges::count(sum.n, var) > 0; };
  const auto reads_again = [&](const Loop& loop) {
    return is_column(loop.var) && int64_t{loop.lanes} * loop.copies < loop.var.extent();
  };
  if (!is_uncached || sum.n_size() > kernel::kUnrolledPoints || std::ranges::none_of(loops, reads_again)) return false;
  std::erase_if(kernel.axes, [&](const Axis& axis) { return is_column(axis.var); });
  for (Expr column : sum.n) kernel.axes.push_back({column});
  return true;
}

std::optional<std::vector<Loop>> tile_few_columns(Kernel& kernel, const Target& target) {
  const std::optional<Product> product = find_product(kernel);
  if (!product) return std::nullopt;
  const bool is_long = product->k.extent() >= kLeastVectorsOfK * target.lanes(product->a->type);
  if (stride_of(product->b[0], product->k) == 1 && is_long) return tile_along(kernel, *product, target);
  if (stride_of(product->b[0], product->column) == 1) return tile_across(kernel, *product, target);
  return std::nullopt;
}

}  // namespace canter::cpu
