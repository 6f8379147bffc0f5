// Products with quantised weights, in two steps: the first lays the activations out as the second needs them to take
// the weights a word at a time.
#pragma once

#include <functional>
#include <optional>

#include "compiler/kernel/quantised.h"
#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

// Both steps have the buffers of the kernel that they stand for, and then one that they share.
struct QuantisedSteps {
  kernel::Kernel prepare;
  std::function<Procedure()> multiply;
  int64_t shared_bytes = 0;
};

// Nothing if the kernel is no such product, or does as well as it is. With the target's `int8_activations`, the first
// step may round the activations, in blocks that each have a scale.
std::optional<QuantisedSteps> split_quantised_product(const kernel::Kernel& kernel, const Target& target);

// The rest joins quantised.cpp to quantised_blocks.cpp.

using kernel::BlockWeights;
using kernel::kLowNibbles;

// For each batch, block and row, the shared buffer of a wide product has a record. These are its places, in words.
struct Record {
  explicit Record(int64_t block_steps) : quads(block_steps / 4) {}

  int64_t quads;  // The rounded activations come first.
  int64_t scale = quads;
  // Their sum times the scale. If the weights have one zero point, it is instead the I32 that corrects for that.
  int64_t sum = quads + 1;
  int64_t size = quads + 2;
};

// The microkernel takes up to so many rows at a time. It may read the records of a few that are not there.
constexpr int kMostRowsInStep = 4;

Procedure schedule_blocks(const kernel::Kernel& kernel, const kernel::QuantisedProduct& product,
                          const BlockWeights& weights, const Target& target);

// The microkernel that schedule_blocks() calls.
Procedure multiply_blocks(const Microkernel& microkernel, const Target& target);

}  // namespace canter::cpu
