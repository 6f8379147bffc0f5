// Tiles of a product's operands in shared memory, and how a workgroup computes them there.
#pragma once

#include "compiler/loops/shader.h"
#include "compiler/loops/words.h"

namespace canter::gpu {

// Some consecutive points of a few axes, counted in row-major order. They may run past the axes' end.
struct Stretch {
  int64_t count() const;  // Of the axes' points.
  Expr contains(Expr offset) const;
  // Sets the axes to the point at `offset`, or to one near the end if there is none. `offset` is part of an aligned
  // `run`, which stays together if it can.
  void place(kernel::Substitution& substitution, Expr offset, int64_t run = 1) const;

  Exprs vars;
  Expr first;
  int64_t length = 0;
};

// `points` rows of M or columns of N, by `depth` steps of K. Narrow elements are packed in words.
struct SharedTile {
  enum class Layout : uint8_t {
    WordsOfKAlongPoints,  // Each word holds steps of K, and the next word is the next point's. For outer products.
    AlongK,               // For cooperative matrices.
    AlongPoints,          // The same, for an operand that lies that way in memory.
  };

  int64_t per_word() const { return std::max(4 / bytes_of(type), 1); }
  int64_t pitch() const;  // Words in a line, with 16 bytes of padding that put the next line in other banks.
  int64_t words() const;
  // The word that holds an element.
  Expr address(Expr point, Expr k) const;

  Layout layout;
  Scalar type;
  int64_t points, depth;
  int array = 0;
  Expr first_word;
};

// Whether an operand's neighbours in memory are more likely to differ in K than in their point.
bool lies_along_k(Expr operand, const Exprs& points);

// Computes an operand's tile for each step of a loop. The loads are made a step early, into registers, so that they are
// in flight while the workgroup multiplies. Past the end of K, the tile has zeros.
class Stager {
 public:
  // `step` is the loop's variable, which the stretches may use, or a constant.
  Stager(Shader& shader, const SharedTile& tile, Expr operand, const Stretch& points, const Stretch& depth, Expr step,
         WordBuffers buffers);

  const SharedTile& tile() const { return tile_; }
  // Starts the loads for a step.
  Statement fetch(Expr step) const;
  // Writes the tile, from the last fetch.
  Statement commit() const { return {.stores = stores_}; }

 private:
  void keep_loads_in_registers(Shader& shader);

  SharedTile tile_;
  Expr step_;
  kernel::Stores fetches_, stores_;
};

}  // namespace canter::gpu
