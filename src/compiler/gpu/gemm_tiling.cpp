#include "compiler/gpu/gemm_tiling.h"

#include <algorithm>
#include <bit>

#include "compiler/gpu/schedule.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;
using kernel::Contraction;

constexpr int64_t kLeastSide = 16;
constexpr int64_t kMostSide = 128;

// The estimate is in cycles of one core. Its numbers are fitted to hand-written shaders on an H200.
struct Units {
  double products_per_cycle;
  double staging_products;  // What it costs to bring one element into shared memory, in products.
};
constexpr Units kOrdinaryUnits = {128, 32};
constexpr Units kMatrixUnits = {2048, 128};
constexpr double kLoadCycles = 600;     // No block of K takes less than its loads do.
constexpr double kLaunchCycles = 4000;  // For the launch that adds up the parts.
constexpr double kBytesPerCycle = 16;   // From memory.

int64_t steps_of(const Contraction& sum) { return product(kernel::extents_of(sum.k)); }

// No longer than K needs.
int64_t fitted_block(const Contraction& sum, int64_t least, int64_t most) {
  return std::clamp(static_cast<int64_t>(std::bit_ceil<uint64_t>(steps_of(sum))), least, most);
}

std::optional<GemmTiling> on_ordinary_units(const Contraction& sum, int64_t rows, int64_t columns,
                                            const Target& target) {
  const bool has_dots = sum.operand_type() == Scalar::I8 && target.gpu.int8_dots;
  const Scalar operands = has_dots ? Scalar::I8 : sum.accumulator_type();
  const int64_t words_each = bytes_of(sum.accumulator_type()) / 4;
  TileShape shape = {rows, columns, 4, 4};
  while (shape.owners() > full_group(target))
    (shape.columns_each > shape.rows_each ? shape.rows_each : shape.columns_each) *= 2;
  while (shape.owners() < 64) (shape.rows_each < shape.columns_each ? shape.columns_each : shape.rows_each) /= 2;
  const int64_t accumulators = shape.rows_each * shape.columns_each;
  // Where registers are few, the indices of a convolution or a dequantisation need some of the accumulators'.
  const int64_t most = target.gpu_tuning.accumulators;
  const bool is_short_of_registers = most <= 32 && sum.k.size() > 1 && accumulators > 16;
  if (accumulators * words_each > most || is_short_of_registers) return std::nullopt;

  // Each invocation stages about one vector of each operand. Shared memory holds two blocks.
  const int64_t per_word = has_dots ? 4 : 1;
  int64_t lines =
      std::clamp<int64_t>(8 * shape.owners() / std::max(rows, columns) / (accumulators > 16 ? 2 : 1), 8, 32);
  const auto bytes = [&] { return 2 * lines * (rows + columns + 8) * 4 * words_each; };
  while (lines > 4 && bytes() > target.gpu.shared_bytes * 3 / 4) lines /= 2;
  if (bytes() > target.gpu.shared_bytes) return std::nullopt;
  return GemmTiling{{}, operands, shape, shape.owners(), fitted_block(sum, 4 * per_word, lines * per_word)};
}

std::optional<GemmTiling> on_matrices(const Contraction& sum, int64_t rows, int64_t columns, const Target& target) {
  const MatrixShape matrix = matrices_of(target.gpu, sum.operand_type());
  const int64_t members = target.gpu.subgroup_size;
  TileShape shape = {rows, columns, kLeastSide, kLeastSide};
  const auto sums_each = [&] { return shape.rows_each * shape.columns_each / members; };
  const int64_t most_sums = std::max(target.gpu_tuning.matrix_accumulators, sums_each());
  // Larger blocks read less of shared memory, but a workgroup should not become too small to stage its tiles.
  const auto should_grow = [&] {
    const int64_t invocations = shape.owners() * members;
    const bool has_registers = 2 * sums_each() <= most_sums;
    return invocations > std::min((has_registers ? 1 : 2) * full_group(target), target.gpu.invocations) ||
           (has_registers && invocations > 128 && sums_each() < 32);
  };
  while (should_grow()) {
    const bool grows_down = shape.across() == 1 || (shape.down() > 1 && shape.rows_each <= shape.columns_each);
    (grows_down ? shape.rows_each : shape.columns_each) *= 2;
  }
  if (sums_each() > most_sums) return std::nullopt;

  // Rows of 128 bytes, unless shared memory or the registers that loads wait in are too few for that.
  constexpr int64_t kMostFetchedWords = 16;
  const int64_t invocations = shape.owners() * members;
  const int64_t element_bytes = bytes_of(sum.operand_type());
  int64_t row_bytes = 128;
  const auto bytes = [&] {
    const int64_t padding = kWidestAccess * std::max(rows + columns, 2 * row_bytes / element_bytes);
    return std::max((rows + columns) * row_bytes + padding, 4 * scratch_words(shape, matrix));
  };
  const auto fits = [&] {
    const int64_t fetched_words = std::max(rows, columns) * row_bytes / 4 / invocations;
    return bytes() <= target.gpu.shared_bytes &&
           fetched_words <= std::min(kMostFetchedWords, target.gpu_tuning.accumulators / 4);
  };
  while (row_bytes > matrix.k * element_bytes && !fits()) row_bytes /= 2;
  if (bytes() > target.gpu.shared_bytes) return std::nullopt;
  return GemmTiling{matrix, sum.operand_type(), shape, invocations,
                    fitted_block(sum, matrix.k, row_bytes / element_bytes)};
}

std::optional<GemmTiling> tiling_of(const Contraction& sum, int64_t rows, int64_t columns, const Target& target) {
  const bool has_matrices = sum.multiply == Kind::WideMul && matrices_of(target.gpu, sum.operand_type());
  return (has_matrices ? on_matrices : on_ordinary_units)(sum, rows, columns, target);
}

double estimated_cycles(const Contraction& sum, const GemmTiling& tiling, int64_t parts, const Target& target) {
  const TileShape& shape = tiling.shape;
  const int64_t cores = target.gpu_tuning.cores;
  const int64_t batches = product(kernel::extents_of(sum.batch));
  const int64_t groups = batches * parts * ceil_div(sum.m_size(), shape.rows) * ceil_div(sum.n_size(), shape.columns);
  const Units units = tiling.matrix ? kMatrixUnits : kOrdinaryUnits;
  const double products_each_k = static_cast<double>(shape.rows * shape.columns) +
                                 units.staging_products * static_cast<double>(shape.rows + shape.columns);
  const double block_cycles =
      static_cast<double>(ceil_div(groups, cores) * tiling.block_k) * products_each_k / units.products_per_cycle;
  const auto blocks = static_cast<double>(ceil_div(ceil_div(steps_of(sum), parts), tiling.block_k));
  const double cycles = blocks * std::max(block_cycles, kLoadCycles);
  if (parts == 1) return cycles;
  const auto partial_bytes = static_cast<double>(2 * parts * batches * sum.m_size() * sum.n_size() * 4);
  return cycles + kLaunchCycles + partial_bytes / (kBytesPerCycle * static_cast<double>(cores));
}

struct Estimate {
  GemmTiling tiling;
  double cycles;
};

// From the fastest. Of tilings that take as long, the smallest comes first.
std::vector<Estimate> estimates(const Contraction& sum, int64_t parts, const Target& target) {
  std::vector<Estimate> all;
  for (int64_t rows = kLeastSide; rows <= kMostSide; rows *= 2) {
    for (int64_t columns = kLeastSide; columns <= kMostSide; columns *= 2) {
      const std::optional<GemmTiling> tiling = tiling_of(sum, rows, columns, target);
      if (!tiling) continue;
      const Estimate estimate = {*tiling, estimated_cycles(sum, *tiling, parts, target)};
      all.insert(std::ranges::upper_bound(all, estimate.cycles, {}, &Estimate::cycles), estimate);
    }
  }
  return all;
}

Estimate fastest(const Contraction& sum, int64_t parts, const Target& target) {
  return estimates(sum, parts, target).at(0);
}

}  // namespace

Contraction with_columns_last(const Contraction& sum, const kernel::Kernel& kernel) {
  return sum.rhs.uses(kernel.axes.back().var) ? sum : sum.transposed();
}

GemmTiling choose_tiling(const Contraction& sum, const Target& target, Config& config) {
  const GemmTiling best = fastest(sum, 1, target).tiling;
  const auto choose_side = [&](const char* name, int64_t proposed) {
    return static_cast<int64_t>(
        std::bit_floor<uint64_t>(config.choose(target, name, proposed, {kLeastSide, kMostSide})));
  };
  int64_t rows = choose_side("rows", best.shape.rows);
  int64_t columns = choose_side("columns", best.shape.columns);
  // An override that the device has no room for shrinks.
  for (;; (rows > columns ? rows : columns) /= 2) {
    const std::optional<GemmTiling> tiling = tiling_of(sum, rows, columns, target);
    if (!tiling) continue;
    config.choices.insert(config.choices.end(), {{"block_k", tiling->block_k}, {"matrix_k", tiling->matrix.k}});
    return *tiling;
  }
}

std::vector<TileShape> runners_up(const Contraction& sum, const Target& target, size_t count) {
  const std::vector<Estimate> all = estimates(sum, best_split_k(sum, target), target);
  std::vector<TileShape> shapes;
  for (size_t i = 1; i < all.size() && i <= count; ++i) shapes.push_back(all[i].tiling.shape);
  return shapes;
}

int64_t best_split_k(const Contraction& sum, const Target& target) {
  constexpr int64_t kLeastPart = 128;
  constexpr int64_t kMostParts = 256;
  constexpr double kLeastGain = 1.15;  // The estimate is rough, and parts take memory.
  int64_t best_parts = 1;
  double best_cycles = fastest(sum, 1, target).cycles;
  for (int64_t parts = 2; parts <= std::min(steps_of(sum) / kLeastPart, kMostParts); parts += (parts + 1) / 2) {
    const double cycles = fastest(sum, parts, target).cycles;
    if (cycles * kLeastGain < best_cycles) std::tie(best_parts, best_cycles) = std::pair(parts, cycles);
  }
  return best_parts;
}

}  // namespace canter::gpu
