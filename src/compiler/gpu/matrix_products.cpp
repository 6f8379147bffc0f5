// matrix_products(). Each subgroup has a block of the tile, as a grid of cooperative matrices.
//
//   for each step of K:
//     load the subgroup's matrices of the LHS
//     for each of its matrices of the RHS:  load it, and add its products with those to a column of the grid
//
// Vulkan hides which invocation holds which element, so sums reach an epilogue through shared memory, a piece of one
// row of the grid at a time.
#include <algorithm>
#include <numeric>

#include "compiler/gpu/accumulators.h"
#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

using Layout = SharedTile::Layout;

constexpr int64_t kLongestRun = 8;    // Sums that an invocation finishes together, which fill 16 bytes as halves.
constexpr int64_t kWidestPiece = 32;  // Columns.

// Where the subgroups' pieces of the grid wait for the epilogue.
SharedTile scratch_tile(const TileShape& shape, const MatrixShape& matrix) {
  return {Layout::AlongK, Scalar::F32, shape.owners() * matrix.m, std::gcd(shape.columns_each, kWidestPiece)};
}

class MatrixProducts final : public Accumulators {
 public:
  MatrixProducts(Shader& shader, const TileShape& shape, Scalar operands, const Target& target)
      : shader_(shader),
        pool_(*shader.pool),
        shape_(shape),
        matrix_(matrices_of(target.gpu, operands)),
        operands_(operands),
        type_(is_half(operands) ? Scalar::F32 : Scalar::I32),
        unrolls_(target.gpu_tuning.unrolls),
        subgroup_(floor_div(shader.invocation, target.gpu.subgroup_size)),
        first_row_(floor_div(subgroup_, shape.across()) * shape.rows_each),
        first_column_(floor_mod(subgroup_, shape.across()) * shape.columns_each),
        grid_(shape.rows_each / matrix_.m) {
    shader.subgroup_size = target.gpu.subgroup_size;
    for (std::vector<int>& row : grid_) {
      for (int64_t i = 0; i < shape.columns_each / matrix_.n; ++i)
        row.push_back(shader.add_matrix(MatrixRole::Accumulator, type_, matrix_));
    }
  }

  Block clear() const override {
    Block block;
    for (const std::vector<int>& row : grid_) {
      for (const int sums : row) block.push_back(in_registers(MatrixOp::Clear, {sums}));
    }
    return block;
  }

  Block hold_lhs(const SharedTile& lhs) override {
    Block block;
    for (int64_t k = 0; k < lhs.depth; k += matrix_.k) held_.push_back(load_lhs(lhs, pool_.index(k), block));
    return block;
  }

  Block add_product(const SharedTile& lhs, const SharedTile& rhs) override {
    const int64_t steps = lhs.depth / matrix_.k;
    const Expr round = loop_var(pool_, unrolls_ ? 1 : steps);
    Block body;
    for (int64_t step = 0; step < steps / round.extent(); ++step) {
      const Expr k = (round + step) * matrix_.k;
      const std::vector<int> lefts = held_.empty() ? load_lhs(lhs, k, body) : held_[step];
      for (int64_t j = 0; j < std::ssize(grid_[0]); ++j) {
        const int right = load(MatrixRole::Rhs, rhs, first_column_ + j * matrix_.n, k, body);
        for (size_t i = 0; i < grid_.size(); ++i)
          body.push_back(in_registers(MatrixOp::MultiplyAdd, {grid_[i][j], lefts[i], right}));
      }
    }
    return for_all(round, std::move(body));
  }

  // With a stride of zero, every column of a matrix is the rows' factors.
  Block scale_rows(int array, Expr first_word) override {
    Block block;
    for (int64_t i = 0; i < std::ssize(grid_); ++i) {
      const int factors = shader_.add_matrix(MatrixRole::Accumulator, type_, matrix_);
      block.push_back(with_memory(MatrixOp::LoadColumns, factors, array, first_word + first_row_ + i * matrix_.m, 0));
      for (const int sums : grid_[i]) block.push_back(in_registers(MatrixOp::Scale, {sums, factors}));
    }
    return block;
  }

  Block store(const SharedTile& tile) const override {
    Block block;
    for (int64_t i = 0; i < std::ssize(grid_); ++i)
      append(block, store_matrices(grid_[i], tile, first_row_ + i * matrix_.m, first_column_));
    return block;
  }

  Block finish(const Epilogue& epilogue, int scratch) override {
    SharedTile tile = scratch_tile(shape_, matrix_);
    tile.array = scratch;
    tile.first_word = pool_.index(0);
    const Expr own_row = subgroup_ * matrix_.m;
    const int64_t pieces = shape_.columns_each / tile.depth;  // In a row of the grid.
    const Expr pass = loop_var(pool_, std::ssize(grid_) * pieces);
    Block each_pass;
    for (int64_t i = 0; i < pass.extent(); ++i) {
      const int64_t count = tile.depth / matrix_.n;
      const auto piece = std::span(grid_[i / pieces]).subspan(i % pieces * count, count);
      each_pass.push_back(if_then(in_range(pass - i, 1), store_matrices(piece, tile, own_row, pool_.index(0))));
    }
    each_pass.push_back(barrier(BarrierKind::Subgroup));

    const int64_t members = shader_.subgroup_size;
    const int64_t share = matrix_.m * tile.depth / members;
    const int64_t run = std::gcd(share, unrolls_ ? kLongestRun : 2);
    const Expr trip = loop_var(pool_, share / run);
    const Expr position = (trip * members + floor_mod(shader_.invocation, members)) * run;
    const Expr row = floor_div(position, tile.depth);
    const Expr column = floor_mod(position, tile.depth);
    Exprs sums;
    for (int64_t i = 0; i < run; ++i)
      sums.push_back(bitcast(shader_.read(scratch, tile.address(own_row + row, column + i)), type_));
    const Expr tile_row = first_row_ + floor_div(pass, pieces) * matrix_.m + row;
    const Expr tile_column = first_column_ + floor_mod(pass, pieces) * tile.depth + column;
    append(each_pass, for_all(trip, {{.stores = epilogue(tile_row, tile_column, sums)}}));
    each_pass.push_back(barrier(BarrierKind::Subgroup));

    Block block = {barrier()};
    append(block, for_all(pass, std::move(each_pass)));
    return block;
  }

 private:
  Statement in_registers(MatrixOp op, std::initializer_list<int> matrices) const {
    Statement statement{.form = Statement::Form::Matrix, .matrix = op};
    for (const int matrix : matrices) statement.pointers.push_back({matrix, type_, pool_.index(0)});
    return statement;
  }

  Statement with_memory(MatrixOp op, int matrix, int array, Expr word, int64_t stride) const {
    Statement statement = in_registers(op, {matrix});
    statement.pointers.push_back({array, Scalar::I32, word});
    statement.end = pool_.index(stride);
    return statement;
  }

  int load(MatrixRole role, const SharedTile& tile, Expr point, Expr k, Block& block) {
    const int matrix = shader_.add_matrix(role, operands_, matrix_);
    const bool has_rows_in_lines = (role == MatrixRole::Lhs) == (tile.layout == Layout::AlongK);
    const MatrixOp op = has_rows_in_lines ? MatrixOp::LoadRows : MatrixOp::LoadColumns;
    block.push_back(with_memory(op, matrix, tile.array, tile.address(point, k), tile.pitch()));
    return matrix;
  }

  std::vector<int> load_lhs(const SharedTile& tile, Expr k, Block& block) {
    std::vector<int> column;
    for (int64_t i = 0; i < std::ssize(grid_); ++i)
      column.push_back(load(MatrixRole::Lhs, tile, first_row_ + i * matrix_.m, k, block));
    return column;
  }

  Block store_matrices(std::span<const int> matrices, const SharedTile& tile, Expr row, Expr column) const {
    Block block;
    for (int64_t j = 0; j < std::ssize(matrices); ++j) {
      const Expr word = tile.address(row, column + j * matrix_.n);
      block.push_back(with_memory(MatrixOp::StoreRows, matrices[j], tile.array, word, tile.pitch()));
    }
    return block;
  }

  Shader& shader_;
  kernel::Pool& pool_;
  TileShape shape_;
  MatrixShape matrix_;
  Scalar operands_, type_;
  bool unrolls_;
  Expr subgroup_, first_row_, first_column_;
  std::vector<std::vector<int>> grid_;
  std::vector<std::vector<int>> held_;  // The LHS, for each step of K.
};

}  // namespace

std::unique_ptr<Accumulators> matrix_products(Shader& shader, const TileShape& shape, Scalar operands,
                                              const Target& target) {
  return std::make_unique<MatrixProducts>(shader, shape, operands, target);
}

int64_t scratch_words(const TileShape& shape, const MatrixShape& matrix) { return scratch_tile(shape, matrix).words(); }

int vector_width_for(const MatrixShape& matrix, Scalar operands) {
  const int64_t narrowest_words = std::min({matrix.m, matrix.n, matrix.k}) * bytes_of(operands) / 4;
  return static_cast<int>(std::min<int64_t>(narrowest_words, 4));
}

}  // namespace canter::gpu
