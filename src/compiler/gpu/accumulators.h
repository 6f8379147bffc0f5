// A tile of a product's sums, which a workgroup keeps in its registers.
#pragma once

#include <memory>

#include "compiler/gpu/tiles.h"

namespace canter::gpu {

// How the tile is shared out, among invocations or, with cooperative matrices, among subgroups.
struct TileShape {
  int64_t rows, columns;
  int64_t rows_each, columns_each;

  int64_t down() const { return rows / rows_each; }
  int64_t across() const { return columns / columns_each; }
  int64_t owners() const { return down() * across(); }
};

class Accumulators {
 public:
  // Gives the stores for the sums of one row, from a column on that is a multiple of their number.
  using Epilogue = std::function<kernel::Stores(Expr row, Expr column, const Exprs& sums)>;

  Accumulators() = default;
  Accumulators(const Accumulators&) = delete;
  Accumulators& operator=(const Accumulators&) = delete;
  virtual ~Accumulators() = default;

  virtual Block clear() const = 0;
  // Loads an LHS that will not change into registers, for all later products. Only matrices can.
  virtual Block hold_lhs(const SharedTile& /*lhs*/) { return {}; }
  virtual Block add_product(const SharedTile& lhs, const SharedTile& rhs) = 0;
  // Multiplies each row by its factor, an F32 in shared memory from `first_word` on.
  virtual Block scale_rows(int array, Expr first_word) = 0;
  // Writes F32 sums to shared memory, with their columns as the tile's depth.
  virtual Block store(const SharedTile& tile) const = 0;
  // Hands every sum to the epilogue. It may use the first scratch_words() of `scratch`, once the others are done with
  // it.
  virtual Block finish(const Epilogue& epilogue, int scratch) = 0;
};

// On the ordinary units. Tiles have words of K along their points, of the sums' own type or of I8s.
std::unique_ptr<Accumulators> outer_products(Shader& shader, const TileShape& shape, Scalar type, const Target& target);

// On cooperative matrices of `operands`. It fixes the shader's subgroups.
std::unique_ptr<Accumulators> matrix_products(Shader& shader, const TileShape& shape, Scalar operands,
                                              const Target& target);
int64_t scratch_words(const TileShape& shape, const MatrixShape& matrix);
// The widest vectors in which every such matrix can start.
int vector_width_for(const MatrixShape& matrix, Scalar operands);

// Sets the sums to the operands' product over all of `step`. Tiles that stay in one place take a second barrier.
Block multiply_in_steps(Accumulators& sums, const Stager& lhs, const Stager& rhs, Expr step);

// A kernel's stores for a run of columns of one row of a tile. `set_totals` puts in the sums of each, by its number.
using SetTotals = std::function<void(kernel::Substitution& at, int64_t number)>;
kernel::Stores finish_run(const kernel::Stores& stores, const Stretch& rows, Expr row, const Stretch& columns,
                          Expr first_column, int64_t length, const SetTotals& set_totals);

}  // namespace canter::gpu
