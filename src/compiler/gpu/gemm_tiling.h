// How a GEMM is cut into workgroups, by an estimate of its time.
#pragma once

#include "compiler/gpu/accumulators.h"
#include "compiler/kernel/contraction.h"

namespace canter::gpu {

struct GemmTiling {
  MatrixShape matrix;  // If it runs on cooperative matrices.
  Scalar operands;     // As they are in shared memory.
  TileShape shape;
  int64_t invocations;
  int64_t block_k;
};

// The stores run along the kernel's last axis, so that should be among the columns.
kernel::Contraction with_columns_last(const kernel::Contraction& sum, const kernel::Kernel& kernel);

// No choice changes the order of a sum.
GemmTiling choose_tiling(const kernel::Contraction& sum, const Target& target, Config& config);

// Up to `count` tiles that are estimated to be the next fastest, after the one that is chosen.
std::vector<TileShape> runners_up(const kernel::Contraction& sum, const Target& target, size_t count);

// How many parts K is best cut into, for a GEMM whose tiles alone would leave cores idle.
int64_t best_split_k(const kernel::Contraction& sum, const Target& target);

}  // namespace canter::gpu
