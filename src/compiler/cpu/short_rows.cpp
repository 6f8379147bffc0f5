// tile_short_rows(): a kernel whose innermost axes are each too short to fill a vector, such as the outer products of
// many pairs of 3-vectors. Its result is written in whole vectors that run on from row to row. Every tile has the same
// pattern of rows in its lanes, so each load is a contiguous one and a constant shuffle.
//
//   parallel for each tile of rows that fills a whole number of vectors:
//     unrolled for each vector of the tile
#include <algorithm>
#include <numeric>

#include "compiler/cpu/schedule.h"
#include "compiler/cpu/vector_cost.h"
#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

using kernel::Kernel;

constexpr int64_t kLongestRow = 64;  // Elements.
constexpr int kMostCode = 600;       // Instructions in all the vectors of a tile.
constexpr int kVectorsPerLoad = 3;   // That one vector's elements may be shuffled out of.

// How far apart the elements of one vector can be, or nothing if that varies.
std::optional<int64_t> span_of(Expr index, Expr row, const Exprs& inner, int64_t rows_in_vector) {
  const std::optional<int64_t> row_stride = stride_of(index, row);
  if (!row_stride) return std::nullopt;
  int64_t span = std::abs(*row_stride) * (rows_in_vector - 1);
  for (Expr var : inner) {
    const std::optional<int64_t> stride = stride_of(index, var);
    if (!stride) return std::nullopt;
    span += std::abs(*stride) * (var.extent() - 1);
  }
  return span;
}

bool is_contiguous(Expr index, const Exprs& vars) {
  int64_t stride = 1;
  for (size_t i = vars.size(); i-- > 0; stride *= vars[i].extent()) {
    if (stride_of(index, vars[i]) != stride) return false;
  }
  return true;
}

}  // namespace

std::optional<std::vector<Loop>> tile_short_rows(Kernel& kernel, const Target& target) {
  const Exprs roots = roots_of(kernel.stores);
  if (!kernel.is_parallel() || !kernel::outermost_reductions(roots).empty()) return std::nullopt;
  Exprs vars;  // The long axis, then the short ones.
  for (size_t i = kernel.axes.size(); i-- > 0 && (vars.empty() || vars[0].extent() <= kernel::kUnrolledPoints);) {
    vars.insert(vars.begin(), kernel.axes[i].var);
  }
  if (vars.size() < 3) return std::nullopt;
  const Expr row = vars[0];
  const Exprs inner(vars.begin() + 1, vars.end());
  const std::vector<int64_t> shape = kernel::extents_of(inner);
  const int64_t length = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  const int lanes = lanes_for(target, roots, row);
  const int64_t rows = lanes / std::gcd<int64_t>(length, lanes);
  const auto vectors = static_cast<int>(std::min(rows * length / lanes, kLongestRow));
  const bool is_unrolled_anyway = length <= kernel::kUnrolledPoints;
  const bool is_filled_anyway = 2 * shape.back() > lanes;
  if (is_unrolled_anyway || is_filled_anyway || length > kLongestRow || row.extent() < rows ||
      kernel::code_size(roots) * vectors > kMostCode) {
    return std::nullopt;
  }
  for (const kernel::Store& store : kernel.stores) {
    if (!is_contiguous(store.index, vars)) return std::nullopt;
  }
  for (Expr node : kernel::post_order(roots)) {
    if (!is_load(node)) continue;
    const std::optional<int64_t> span = span_of(node[0], row, inner, kernel::ceil_div(lanes, length) + 1);
    if (!span || *span >= int64_t{kVectorsPerLoad} * lanes + length) return std::nullopt;
  }

  const Pieces tiles(row, rows);
  const Expr element = kernel.pool->fresh_var(rows * length);
  const Expr row_in_tile = floor_div(element, length);
  kernel::Substitution cut(row, tiles.start + row_in_tile);
  const Exprs place = kernel::unflatten(floor_mod(element, length), shape);
  for (size_t i = 0; i < inner.size(); ++i) cut.set(inner[i], place[i]);
  kernel::Stores stores = substitute(kernel.stores, cut);
  for (size_t i = 0; i < stores.size(); ++i) {
    kernel::Substitution first(row, tiles.start);
    for (Expr var : inner) first.set(var, var.like(0));
    stores[i].index = first(kernel.stores[i].index) + element;
    if (kernel.in_place) stores[i].guard = stores[i].guard & in_range(element - tiles.overlap * length, rows * length);
  }
  kernel.stores = std::move(stores);
  kernel.axes.resize(kernel.axes.size() - vars.size());
  return with_innermost(kernel, {{tiles.number}, {element, lanes, vectors}});
}

}  // namespace canter::cpu
