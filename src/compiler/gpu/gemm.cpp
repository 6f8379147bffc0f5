// schedule_gemm(): a GEMM tiled through shared memory. Both operands are computed on their way there, whatever they are
// made from, so one schedule serves products, convolutions and dequantisation.
//
//   for each workgroup:                      // A batch, and a tile of M and N.
//     start the loads of the first block
//     for each block of K:
//       compute both operands' tiles into shared memory;  barrier
//       start the loads of the next block
//       add the tiles' product to the sums    // On cooperative matrices, or as outer products.
//     run the epilogue on each sum
//
// Outer products alternate between two copies of the tiles. Matrices measure faster with one, and a second barrier.
#include <algorithm>

#include "compiler/gpu/gemm_tiling.h"
#include "compiler/gpu/parallel.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;
using kernel::Contraction;
using kernel::Kernel;
using Layout = SharedTile::Layout;

class GemmBuilder {
 public:
  GemmBuilder(const Kernel& kernel, const Contraction& sum, const GemmTiling& tiling, const Target& target)
      : kernel_(kernel),
        sum_(sum),
        tiling_(tiling),
        target_(target),
        pool_(*kernel.pool),
        row_tile_(pool_.fresh_var(ceil_div(sum.m_size(), tiling.shape.rows))),
        column_tile_(pool_.fresh_var(ceil_div(sum.n_size(), tiling.shape.columns))),
        block_(loop_var(pool_, ceil_div(kernel::Reduction(sum.reduce).points(), tiling.block_k))),
        rows_{sum.m, row_tile_ * tiling.shape.rows, tiling.shape.rows},
        columns_{sum.n, column_tile_ * tiling.shape.columns, tiling.shape.columns},
        depth_{sum.k, block_ * tiling.block_k, tiling.block_k} {}

  Shader build(Config config, WordBuffers buffers) && {
    const Exprs tiles = order_of_tiles();
    Shader shader(kernel_.pool, kernel_.buffer_count, product(kernel::extents_of(tiles)), tiling_.invocations,
                  std::move(config));
    Shader::bind(tiles, shader.group, shader.body);

    SharedTile lhs = tile_for(sum_.lhs, rows_);
    SharedTile rhs = tile_for(sum_.rhs, columns_);
    const std::unique_ptr<Accumulators> sums =
        tiling_.matrix ? place_for_matrices(shader, lhs, rhs) : place_for_outer_products(shader, lhs, rhs);
    const Stager left(shader, lhs, cast(sum_.lhs, tiling_.operands), rows_, depth_, block_, buffers);
    const Stager right(shader, rhs, cast(sum_.rhs, tiling_.operands), columns_, depth_, block_, buffers);

    append(shader.body, multiply_in_steps(*sums, left, right, block_));
    append(shader.body, sums->finish(std::bind_front(&GemmBuilder::epilogue, this), lhs.array));
    return shader;
  }

 private:
  // Neighbouring workgroups share a tile of the larger operand, so that it comes from memory once.
  Exprs order_of_tiles() const {
    Exprs tiles = sum_.batch;
    const bool has_larger_lhs = sum_.m_size() >= sum_.n_size();
    tiles.push_back(has_larger_lhs ? row_tile_ : column_tile_);
    tiles.push_back(has_larger_lhs ? column_tile_ : row_tile_);
    return tiles;
  }

  SharedTile tile_for(Expr operand, const Stretch& points) const {
    const bool keeps_order = target_.gpu_tuning.loads_matrices_across_k && is_half(tiling_.operands);
    const Layout for_matrices =
        keeps_order && !lies_along_k(operand, points.vars) ? Layout::AlongPoints : Layout::AlongK;
    return {tiling_.matrix ? for_matrices : Layout::WordsOfKAlongPoints, tiling_.operands, points.length,
            depth_.length};
  }

  // One array holds both tiles, and then serves the epilogue.
  std::unique_ptr<Accumulators> place_for_matrices(Shader& shader, SharedTile& lhs, SharedTile& rhs) const {
    const int64_t words = std::max(lhs.words() + rhs.words(), scratch_words(tiling_.shape, tiling_.matrix));
    lhs.array = rhs.array = shader.add_vectors(Scalar::I32, words, vector_width_for(tiling_.matrix, tiling_.operands));
    lhs.first_word = pool_.index(0);
    rhs.first_word = pool_.index(lhs.words());
    return matrix_products(shader, tiling_.shape, tiling_.operands, target_);
  }

  std::unique_ptr<Accumulators> place_for_outer_products(Shader& shader, SharedTile& lhs, SharedTile& rhs) const {
    const auto place = [&](SharedTile& tile, int64_t each) {
      const int64_t size = std::min<int64_t>(block_.extent(), 2) * tile.words();
      tile.array = bytes_of(tile.type) > 4 ? shader.add_array(MemorySpace::Workgroup, tile.type, size)
                                           : shader.add_vectors(Scalar::I32, size, each >= 4 ? 4 : 2);
      tile.first_word = floor_mod(block_, 2) * tile.words();
    };
    place(lhs, tiling_.shape.rows_each);
    place(rhs, tiling_.shape.columns_each);
    return outer_products(shader, tiling_.shape, sum_.accumulator_type(), target_);
  }

  kernel::Stores epilogue(Expr row, Expr first_column, const Exprs& totals) const {
    const Expr init = kernel::Reduction(sum_.reduce).inits[0];
    const auto set_total = [&](kernel::Substitution& at, int64_t i) {
      at.set(result(sum_.reduce, 0, init->type), init == init.like(0) ? totals[i] : at(init) + totals[i]);
    };
    return finish_run(kernel_.stores, rows_, row, columns_, first_column, std::ssize(totals), set_total);
  }

  const Kernel& kernel_;
  const Contraction& sum_;
  const GemmTiling& tiling_;
  const Target& target_;
  kernel::Pool& pool_;
  Expr row_tile_, column_tile_, block_;
  Stretch rows_, columns_, depth_;
};

}  // namespace

Shader schedule_gemm(const Kernel& kernel, const Contraction& contraction, const Target& target, WordBuffers buffers) {
  const Contraction sum = with_columns_last(contraction, kernel);
  Config config = {"gemm"};
  const GemmTiling tiling = choose_tiling(sum, target, config);
  return GemmBuilder(kernel, sum, tiling, target).build(std::move(config), buffers);
}

}  // namespace canter::gpu
