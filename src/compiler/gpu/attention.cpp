// schedule_attention(): FlashAttention, on cooperative matrices or as outer products.
//
//   for each workgroup:                          // A batch, a tile of the rows, and one of the values' columns.
//     for each tile of keys that the mask leaves:
//       stage the keys and the values, whose loads were started a tile earlier
//       multiply the queries by the keys, and put the sums in shared memory
//       for each row, a few invocations:         // Vulkan hides which invocation holds which element of a matrix.
//         compute its scores, its new maximum and its weights
//       decay the results, and add the weights times the values
//     run the epilogue on each result
#include <algorithm>
#include <cmath>

#include "compiler/gpu/attention_tiling.h"
#include "compiler/gpu/key_tiles.h"
#include "compiler/gpu/online_softmax.h"
#include "compiler/gpu/parallel.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using kernel::Attention;
using kernel::ceil_div;
using kernel::extents_of;
using kernel::Kernel;
using kernel::Substitution;
using Queries = AttentionTiling::Queries;

class AttentionBuilder {
 public:
  AttentionBuilder(const Kernel& kernel, const Attention& attention, const AttentionTiling& tiling,
                   const Target& target, WordBuffers buffers, Config config)
      : kernel_(kernel),
        attention_(attention),
        tiling_(tiling),
        target_(target),
        buffers_(buffers),
        pool_(*kernel.pool),
        row_tile_(pool_.fresh_var(ceil_div(product(extents_of(attention.m)), tiling.scores.rows))),
        column_tile_(pool_.fresh_var(ceil_div(product(extents_of(attention.n)), tiling.results.columns))),
        key_tile_(pool_.fresh_var(ceil_div(attention.k.back().extent(), tiling.scores.columns))),
        // Under a causal mask the last rows take longest, so they start first.
        rows_{attention.m, (-row_tile_ + row_tile_->hi) * tiling.scores.rows, tiling.scores.rows},
        columns_{attention.n, column_tile_ * tiling.results.columns, tiling.results.columns},
        keys_{{attention.k.back()}, key_tile_ * tiling.scores.columns, tiling.scores.columns},
        shader_(kernel.pool, kernel.buffer_count, product(extents_of(tiles())), tiling.invocations, std::move(config)),
        shared_(shader_.add_vectors(Scalar::I32, tiling.words)),
        maximum_(shader_.add_array(MemorySpace::Private, Scalar::F32, 1)),
        sum_(shader_.add_array(MemorySpace::Private, Scalar::F32, 1)),
        row_(floor_div(shader_.invocation, tiling.members())),
        member_(floor_mod(shader_.invocation, tiling.members())) {}

  Shader build() && {
    Block& body = shader_.body;
    Shader::bind(tiles(), shader_.group, body);
    body.push_back({.stores = {set(maximum_, number(-HUGE_VAL)), set(sum_, number(0))}});
    for (size_t i = 0; i < attention_.products.size(); ++i) sums_.push_back(accumulators(tiling_.scores));
    if (tiling_.queries != Queries::Streamed) stage_queries();
    if (attention_.value) {
      results_ = accumulators(tiling_.results);
      append(body, results_->clear());
      values_.emplace(shader_, tiling_.values, operand(attention_.value), columns_, keys_, key_tile_, buffers_);
    }
    const auto maximum = [&](Block& /*block*/) { return get(maximum_); };
    add_key_loop(shader_, {attention_, rows_, keys_.length, shared_, tiling_.flag, row_, maximum},
                 std::bind_front(&AttentionBuilder::visit, this));
    finish();
    return std::move(shader_);
  }

 private:
  Exprs tiles() const {
    Exprs vars = attention_.batch;
    vars.insert(vars.end(), {row_tile_, column_tile_});
    return vars;
  }

  Expr number(double value) const { return pool_.real(Scalar::F32, value); }
  Expr operand(Expr x) const { return operand_as(x, tiling_.operands); }
  Expr get(int array, int64_t index = 0) const { return shader_.read(array, pool_.index(index)); }
  kernel::Store set(int array, Expr value, int64_t index = 0) const {
    return shader_.write(array, pool_.index(index), value);
  }
  Expr read_shared(Expr word) const { return bitcast(shader_.read(shared_, word), Scalar::F32); }
  kernel::Store write_for_row(Expr first_word, Expr value) const {
    return {shared_, first_word + row_, bits(value), in_range(member_, 1)};
  }

  // Orders all that is written and read about one row.
  Statement row_barrier() const {
    const bool is_in_one_subgroup = tiling_.matrix && tiling_.queries != Queries::Streamed;
    return barrier(is_in_one_subgroup ? BarrierKind::Subgroup : BarrierKind::Workgroup);
  }

  std::unique_ptr<Accumulators> accumulators(const TileShape& shape) {
    return tiling_.matrix ? matrix_products(shader_, shape, tiling_.operands, target_)
                          : outer_products(shader_, shape, Scalar::F32, target_);
  }

  void stage_queries() {
    const Expr zero = pool_.index(0);
    for (size_t i = 0; i < sums_.size(); ++i) {
      const Attention::Product& product = attention_.products[i];
      const AttentionTiling::Product& tiles = tiling_.products[i];
      const Stretch depth = {product.depth, zero, tiles.queries.depth};
      shader_.body.push_back(
          Stager(shader_, tiles.queries, operand(product.lhs), rows_, depth, zero, buffers_).commit());
      key_stagers_.emplace_back(shader_, tiles.keys, operand(product.rhs), keys_, depth, key_tile_, buffers_);
    }
    if (tiling_.queries != Queries::InRegisters) return;
    shader_.body.push_back(barrier());
    for (size_t i = 0; i < sums_.size(); ++i) append(shader_.body, sums_[i]->hold_lhs(tiling_.products[i].queries));
    shader_.body.push_back(barrier());
  }

  Block fetch_keys(Expr tile) const {
    Block block;
    for (const Stager& keys : key_stagers_) block.push_back(keys.fetch(tile));
    if (values_) block.push_back(values_->fetch(tile));
    return block;
  }

  Block visit(const KeyTiles& tiles) {
    const Expr step = pool_.fresh_var(key_tile_.extent());
    Block each_tile = {let(key_tile_, tiles.at(step))};
    append(each_tile, tiling_.queries == Queries::Streamed ? stream_products() : Block{barrier()});
    for (const Stager& keys : key_stagers_) each_tile.push_back(keys.commit());
    if (values_) each_tile.push_back(values_->commit());
    if (!key_stagers_.empty()) each_tile.push_back(barrier());
    append(each_tile, fetch_keys(tiles.at(step + 1)));
    for (size_t i = 0; i < key_stagers_.size(); ++i) {
      const AttentionTiling::Product& product = tiling_.products[i];
      append(each_tile, sums_[i]->clear());
      append(each_tile, sums_[i]->add_product(product.queries, product.keys));
      append(each_tile, sums_[i]->store(product.sums));
    }
    if (!key_stagers_.empty()) each_tile.push_back(row_barrier());
    append(each_tile, weigh_keys());

    Block block = fetch_keys(tiles.at(pool_.index(0)));
    block.push_back(for_range(step, pool_.index(0), tiles.count, std::move(each_tile)));
    for (Expr outer : std::span(attention_.k).first(attention_.k.size() - 1)) block = for_all(outer, std::move(block));
    return block;
  }

  Block stream_products() {
    Block block;
    for (size_t i = 0; i < sums_.size(); ++i) {
      const Attention::Product& product = attention_.products[i];
      const AttentionTiling::Product& tiles = tiling_.products[i];
      const Expr part = loop_var(pool_, ceil_div(canter::product(extents_of(product.depth)), tiles.keys.depth));
      const Stretch depth = {product.depth, part * tiles.keys.depth, tiles.keys.depth};
      const Stager queries(shader_, tiles.queries, operand(product.lhs), rows_, depth, part, buffers_);
      const Stager keys(shader_, tiles.keys, operand(product.rhs), keys_, depth, part, buffers_);
      append(block, multiply_in_steps(*sums_[i], queries, keys, part));
      append(block, sums_[i]->store(tiles.sums));
    }
    block.push_back(barrier());
    return block;
  }

  Expr score_at(Expr key, int64_t run) const {
    Substitution at;
    rows_.place(at, row_);
    keys_.place(at, key, run);
    for (size_t i = 0; i < sums_.size(); ++i)
      at.set(attention_.products[i].result, read_shared(tiling_.products[i].sums.address(row_, key)));
    return select(keys_.contains(key), at(attention_.score), number(attention_.has_softmax ? -HUGE_VAL : 0));
  }

  // The value of every member of the row, combined.
  Expr across_row(Expr own, const std::function<Expr(Expr, Expr)>& combine, Block& block) const {
    if (tiling_.members() == 1) return own;
    append(block,
           {{.stores = {shader_.write(shared_, tiling_.partials + shader_.invocation, bits(own))}}, row_barrier()});
    const Expr first = tiling_.partials + row_ * tiling_.members();
    Expr total = read_shared(first);
    for (int64_t i = 1; i < tiling_.members(); ++i) total = combine(total, read_shared(first + i));
    return total;
  }

  // From the products' sums in shared memory, to the next results.
  Block weigh_keys() {
    const int64_t count = keys_.length / tiling_.members();
    const Expr first_key = member_ * count;
    const int scores = shader_.add_array(MemorySpace::Private, Scalar::F32, count);
    Block block(1);
    Exprs weights;
    for (int64_t i = 0; i < count; ++i) {
      block[0].stores.push_back(set(scores, score_at(first_key + i, count), i));
      weights.push_back(get(scores, i));
    }

    Statement update;
    Expr sum = get(sum_);
    if (attention_.has_softmax) {
      Expr own = get(maximum_);
      for (Expr score : weights) own = softmax::greater(own, score);
      const Expr maximum = across_row(own, softmax::greater, block);
      const Expr decay = softmax::decay(get(maximum_), maximum);
      for (Expr& weight : weights) weight = softmax::weight(weight, maximum);
      sum = sum * decay;
      update.stores = {set(maximum_, maximum), write_for_row(tiling_.decays, decay)};
    }
    Expr tile_sum = weights[0];
    for (Expr weight : std::span(weights).subspan(1)) tile_sum = tile_sum + weight;
    if (attention_.sum) update.stores.push_back(set(sum_, sum + tile_sum));
    if (!results_) {
      block.push_back(update);
      return block;
    }

    const SharedTile& tile = tiling_.weights;
    for (int64_t i = 0; i < count; i += tile.per_word()) {
      Exprs parts;
      for (Expr weight : std::span(weights).subspan(i, tile.per_word())) parts.push_back(cast(weight, tile.type));
      update.stores.push_back(shader_.write(shared_, tile.address(row_, first_key + i), pack_word(parts)));
    }
    append(block, {update, row_barrier()});
    if (attention_.has_softmax) append(block, results_->scale_rows(shared_, tiling_.decays));
    append(block, results_->add_product(tile, tiling_.values));
    return block;
  }

  void finish() {
    Block& body = shader_.body;
    body.push_back(barrier());
    if (attention_.sum) {
      softmax::Totals totals = {get(maximum_), across_row(get(sum_), std::plus(), body)};
      if (attention_.has_softmax) totals = softmax::finished(totals.maximum, totals.sum);
      body.push_back(
          {.stores = {write_for_row(tiling_.maxima, totals.maximum), write_for_row(tiling_.totals, totals.sum)}});
      body.push_back(barrier());
    }
    if (results_) return append(body, results_->finish(std::bind_front(&AttentionBuilder::epilogue, this), shared_));
    body.push_back(if_then(in_range(member_, 1), {{.stores = epilogue(row_, pool_.index(0), {Expr()})}}));
  }

  kernel::Stores epilogue(Expr row, Expr first_column, const Exprs& weighted) const {
    const Expr sum = read_shared(tiling_.totals + row);
    return finish_run(
        kernel_.stores, rows_, row, columns_, first_column, std::ssize(weighted), [&](Substitution& at, int64_t i) {
          if (attention_.maximum) at.set(attention_.maximum, read_shared(tiling_.maxima + row));
          if (attention_.sum) at.set(attention_.sum, sum);
          if (attention_.value)
            at.set(attention_.weighted, attention_.sum ? select(is_nan(sum), sum, weighted[i]) : weighted[i]);
        });
  }

  const Kernel& kernel_;
  const Attention& attention_;
  const AttentionTiling& tiling_;
  const Target& target_;
  WordBuffers buffers_;
  kernel::Pool& pool_;
  Expr row_tile_, column_tile_, key_tile_;
  Stretch rows_, columns_, keys_;
  Shader shader_;
  int shared_;
  int maximum_, sum_;  // Of the invocation's row. The sum is of its own keys alone.
  Expr row_, member_;  // The invocation's, in the softmax.
  std::vector<std::unique_ptr<Accumulators>> sums_;
  std::unique_ptr<Accumulators> results_;
  std::vector<Stager> key_stagers_;  // None if the queries are streamed.
  std::optional<Stager> values_;
};

}  // namespace

Shader schedule_attention(const Kernel& kernel, Attention attention, Target target, WordBuffers buffers) {
  // With the queries outermost, a tile has few positions, each with all the heads that share its keys.
  std::ranges::sort(attention.m, {}, [](Expr var) { return std::pair(-var.extent(), var->imm); });
  // Rolled loops make some hundreds of trips for each tile of keys.
  constexpr int64_t kRolledTripsPerKey = 64;
  target.gpu_tuning.unrolls |= product(extents_of(attention.k)) * kRolledTripsPerKey > target.gpu.loop_trips;
  Config config = {"attention"};
  const AttentionTiling tiling = choose_tiling(attention, kernel.buffer_count, target, config);
  return AttentionBuilder(kernel, attention, tiling, target, buffers, std::move(config)).build();
}

}  // namespace canter::gpu
