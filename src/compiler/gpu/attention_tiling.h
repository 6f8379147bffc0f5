// How attention is cut into workgroups, and where each tile lies in their shared memory.
#pragma once

#include "compiler/gpu/accumulators.h"
#include "compiler/kernel/attention.h"

namespace canter::gpu {

struct AttentionTiling {
  // Where the queries stay while the keys go by.
  enum class Queries : uint8_t {
    InRegisters,
    InSharedMemory,
    Streamed,  // They are too deep for either, and are staged again with each tile of keys, a block at a time.
  };

  // The tiles of one of the products that make a score.
  struct Product {
    SharedTile queries, keys, sums;
  };

  int64_t members() const { return invocations / scores.rows; }  // That share a row's softmax.

  MatrixShape matrix;  // If it runs on cooperative matrices.
  Scalar operands = Scalar::F32;
  Queries queries = Queries::Streamed;
  int64_t invocations = 0;
  TileShape scores{}, results{};

  // All of these are in one array, which is the shader's first.
  std::vector<Product> products;
  SharedTile weights{}, values{};
  Expr partials;                // A word for each invocation.
  Expr decays, maxima, totals;  // A word for each row.
  Expr flag;
  int64_t words = 0;
};

AttentionTiling choose_tiling(const kernel::Attention& attention, int array, const Target& target, Config& config);

// The operand in `type`, which is F32 or the half that it was widened from.
Expr operand_as(Expr operand, Scalar type);

}  // namespace canter::gpu
