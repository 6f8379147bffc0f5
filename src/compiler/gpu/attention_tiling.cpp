#include "compiler/gpu/attention_tiling.h"

#include <algorithm>
#include <bit>

#include "compiler/gpu/schedule.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"
#include "support/error.h"

namespace canter::gpu {
namespace {

using kernel::Attention;
using kernel::ceil_div;
using kernel::round_up;
using Layout = SharedTile::Layout;
using Queries = AttentionTiling::Queries;

constexpr int64_t kLeastSide = 16;
constexpr int64_t kMostColumns = 128;    // Wider values are shared among workgroups, which each compute the scores.
constexpr int64_t kMostScoresEach = 16;  // For an invocation.
constexpr int64_t kMostStagedEach = 24;  // Values, which wait in its registers.

int64_t size_of(const Exprs& vars) { return product(kernel::extents_of(vars)); }
int64_t power_of_two(int64_t size) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(size)); }

Expr before_widening(Expr x) { return x.is(Kind::Cast) && is_half(x[0]->type) ? x[0] : x; }

// The half that every operand is, if the device has matrices for it, and otherwise F32.
Scalar operand_type(const Attention& attention, const Target& target) {
  Exprs operands;
  for (const Attention::Product& product : attention.products)
    operands.insert(operands.end(), {product.lhs, product.rhs});
  if (attention.value) operands.push_back(attention.value);
  const Scalar type = before_widening(operands[0])->type;
  const bool are_alike = std::ranges::all_of(operands, [&](Expr x) { return before_widening(x)->type == type; }) &&
                         (!attention.value || attention.weight_type == type);
  return are_alike && is_half(type) && matrices_of(target.gpu, type) ? type : Scalar::F32;
}

// Each invocation gets a run of four columns, which is one read, and then as square a part as there is.
TileShape shared_out(int64_t rows, int64_t columns, int64_t invocations) {
  TileShape shape = {rows, columns, 1, 1};
  while (shape.owners() > invocations) {
    const bool is_narrow = shape.columns_each < 4 || shape.columns_each <= shape.rows_each;
    const bool grows_across = shape.down() == 1 || (shape.across() > 1 && is_narrow);
    (grows_across ? shape.columns_each : shape.rows_each) *= 2;
  }
  return shape;
}

class Tiler {
 public:
  Tiler(const Attention& attention, int array, const Target& target)
      : attention_(attention), target_(target), pool_(attention.score.pool()), array_(array) {
    start_.operands = operand_type(attention, target);
    if (is_half(start_.operands)) start_.matrix = matrices_of(target.gpu, start_.operands);
  }

  // The most rows that are worth having: no more than there are, and few enough to give every core a workgroup.
  int64_t proposed_rows() const {
    const int64_t busy_rows = size_of(attention_.batch) * size_of(attention_.m) / target_.gpu_tuning.cores;
    const int64_t rows = std::max<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(busy_rows)), 32);
    return std::clamp<int64_t>(std::min(rows, power_of_two(size_of(attention_.m))), kLeastSide,
                               start_.matrix ? 128 : 64);
  }

  // The first that fits, from the fastest.
  AttentionTiling choose(int64_t most_rows) const {
    for (int64_t rows = most_rows; rows >= kLeastSide; rows /= 2) {
      for (const int64_t keys : {32, 16}) {
        for (const Queries queries : {Queries::InRegisters, Queries::InSharedMemory, Queries::Streamed}) {
          AttentionTiling tiling = start_;
          tiling.queries = queries;
          const bool has_registers =
              tiling.matrix ? share_among_subgroups(tiling, rows, keys) : share_among_invocations(tiling, rows, keys);
          if (!has_registers) continue;
          lay_out(tiling);
          if (4 * tiling.words <= target_.gpu.shared_bytes) return tiling;
        }
      }
    }
    fail(ErrorKind::Internal, "no tile of attention fits the device");
  }

 private:
  int64_t padded_depth(const Attention::Product& product) const { return round_up(size_of(product.depth), kLeastSide); }

  // Each subgroup has one row of matrices, so that a row's softmax needs no other subgroup.
  bool share_among_subgroups(AttentionTiling& tiling, int64_t rows, int64_t keys) const {
    const int64_t members = target_.gpu.subgroup_size;
    const int64_t each = tiling.matrix.m;
    const int64_t accumulators = target_.gpu_tuning.accumulators;
    const int64_t most_columns = std::clamp(accumulators * members / each, kLeastSide, kMostColumns);
    const int64_t wanted = size_of(attention_.n);
    const int64_t columns = round_up(ceil_div(wanted, ceil_div(wanted, most_columns)), kLeastSide);
    tiling.invocations = rows / each * members;
    tiling.scores = {rows, keys, each, keys};
    tiling.results = {rows, columns, each, columns};

    int64_t query_words = 0;
    for (const Attention::Product& product : attention_.products)
      query_words += padded_depth(product) * each / 2 / members;
    const bool can_hold_queries = target_.gpu_tuning.unrolls && query_words <= accumulators / 2;
    return tiling.invocations <= full_group(target_) && (tiling.queries != Queries::InRegisters || can_hold_queries) &&
           (keys / tiling.members() <= kMostScoresEach || keys == kLeastSide);
  }

  bool share_among_invocations(AttentionTiling& tiling, int64_t rows, int64_t keys) const {
    const int64_t columns = std::clamp(power_of_two(size_of(attention_.n)), kLeastSide, kMostColumns);
    const int64_t most_sums = target_.gpu_tuning.accumulators / 2;
    // A gradient has two products for each score, which a device with few registers cannot hold beside its sums.
    const bool is_crowded = attention_.products.size() > 1 && most_sums <= kMostScoresEach;
    const int64_t most_scores = std::min(kMostScoresEach, most_sums / (is_crowded ? 4 : 2));
    tiling.invocations = std::max(
        {rows * columns / most_sums, rows * keys / most_scores, keys * columns / kMostStagedEach, int64_t{64}});
    tiling.invocations = power_of_two(tiling.invocations);
    tiling.scores = shared_out(rows, keys, tiling.invocations);
    tiling.results = shared_out(rows, columns, tiling.invocations);
    return tiling.invocations <= full_group(target_) && tiling.queries != Queries::InRegisters;
  }

  SharedTile operand_tile(const AttentionTiling& tiling, int64_t points, int64_t depth) const {
    return {tiling.matrix ? Layout::AlongK : Layout::WordsOfKAlongPoints, tiling.operands, points, depth, array_};
  }

  // What is needed only before the first tile of keys, or only within a product, shares its place with what follows.
  void lay_out(AttentionTiling& tiling) const {
    int64_t next = 0;
    const auto take = [&](int64_t words) {
      tiling.words = std::max(tiling.words, next + words);
      return pool_.index(std::exchange(next, next + round_up(words, 4)));
    };
    const auto place = [&](SharedTile& tile) { tile.first_word = take(tile.words()); };
    const int64_t rows = tiling.scores.rows;
    const int64_t keys = tiling.scores.columns;
    const bool is_streamed = tiling.queries == Queries::Streamed;

    for (const Attention::Product& product : attention_.products) {
      const int64_t depth = is_streamed ? (tiling.matrix ? 32 : 16) : padded_depth(product);
      AttentionTiling::Product& tiles =
          tiling.products.emplace_back(operand_tile(tiling, rows, depth), operand_tile(tiling, keys, depth),
                                       SharedTile{Layout::AlongK, Scalar::F32, rows, keys, array_});
      if (is_streamed) next = 0;
      place(tiles.queries);
      if (is_streamed) place(tiles.keys);
    }
    const int64_t streams_end = is_streamed ? next : 0;
    if (tiling.queries != Queries::InSharedMemory) next = 0;
    if (attention_.value) {
      tiling.values = operand_tile(tiling, tiling.results.columns, keys);
      if (tiling.matrix && target_.gpu_tuning.loads_matrices_across_k && !lies_along_k(attention_.value, attention_.n))
        tiling.values.layout = Layout::AlongPoints;
      place(tiling.values);
      next = std::max(next, streams_end);
      tiling.weights = operand_tile(tiling, rows, keys);
      place(tiling.weights);
    }
    next = std::max(next, streams_end);
    for (AttentionTiling::Product& tiles : tiling.products) {
      if (!is_streamed) place(tiles.keys);
      place(tiles.sums);
    }
    if (tiling.matrix && attention_.value) next = std::max(next, scratch_words(tiling.results, tiling.matrix));
    // The last two are written once the keys are done.
    tiling.partials = take(tiling.invocations);
    tiling.maxima = tiling.decays = take(rows);
    tiling.totals = take(rows);
    tiling.flag = take(1);
  }

  const Attention& attention_;
  const Target& target_;
  kernel::Pool& pool_;
  int array_;
  AttentionTiling start_;
};

}  // namespace

AttentionTiling choose_tiling(const Attention& attention, int array, const Target& target, Config& config) {
  const Tiler tiler(attention, array, target);
  const AttentionTiling tiling =
      tiler.choose(power_of_two(config.choose(target, "most_rows", tiler.proposed_rows(), {kLeastSide, 128})));
  config.choices.insert(config.choices.end(), {{"rows", tiling.scores.rows},
                                               {"keys", tiling.scores.columns},
                                               {"queries", static_cast<int64_t>(tiling.queries)},
                                               {"matrix_k", tiling.matrix.k}});
  return tiling;
}

Expr operand_as(Expr operand, Scalar type) { return is_half(type) ? before_widening(operand) : cast(operand, type); }

}  // namespace canter::gpu
