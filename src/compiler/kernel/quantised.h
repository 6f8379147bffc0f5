// Sums of products in which one factor is made from 4- or 8-bit codes.
#pragma once

#include <optional>

#include "compiler/kernel/kernel.h"

namespace canter::kernel {

struct QuantisedProduct {
  // Puts the reduction's variables in terms of one count of its steps, in the order that the codes are stored.
  Substitution at_step(Expr step) const;
  // `value` for the run of `length` steps that `run` counts, if it is the same for all of them.
  Expr uniform_in(Expr value, Expr run, int64_t length) const;
  // The codes of one word's steps, if they lie in memory as that word.
  Expr whole_word(Expr word) const;
  int code_bits() const { return code.is(Kind::Load) ? 8 : 4; }
  // The kernel's stores, with the reduction as the sum of `term` over `var`.
  Stores summing(const Stores& stores, Expr var, Expr term) const;

  Expr reduce;
  Expr activation, weight;  // The two factors.
  Expr code;                // The weight's LoadNibble, or its Load of a byte.
  Exprs vars;               // Of the reduction, from the outermost in memory.
  int64_t steps = 1;
  Exprs rows, columns, batches;  // The axes that only the activation uses, those that it does not, and the rest.
};

// If the kernel's one reduction is such a sum in f32, and its axes are parallel.
std::optional<QuantisedProduct> find_quantised_product(const Kernel& kernel);

// A weight as scale * core + offset, where only the core depends on the code.
struct Affine {
  Expr scale, core, offset;
};

enum class Fidelity : uint8_t {
  Exact,    // The two differ only by the roundings of f32.
  Relaxed,  // Roundings to narrower floats, and overflows of 32 or 64 bits, are ignored too.
};
Affine factor_weight(Expr weight, Expr code, Fidelity fidelity);

// If `core` is just the code as a number, whether that has a sign.
std::optional<bool> sign_of_plain_code(Expr core, Expr code);

constexpr int64_t kLowNibbles = 0x0F0F0F0F;  // Of a word.
constexpr int kBlockSteps = 32;              // Activations that are rounded to int8 with one scale.

// Weights for integer dot products: `codes` * `scale` + `offset`, where the codes have no sign.
struct BlockWeights {
  int bits;
  int64_t block_steps;
  Expr word, block;    // Variables that count the steps, in words of codes and in blocks.
  Expr codes;          // An I32 for each word.
  Expr scale, offset;  // For each block.
  // If the codes have six bits, of which `bits` counts four: a word like `codes`, with the other two in the low bits of
  // each nibble.
  Expr upper;

  // The word's even nibbles, or its odd ones, as the four bytes of an I32. `parity` is an index.
  Expr bytes_of_nibbles(Expr parity) const;
  int all_bits() const { return upper ? 6 : bits; }
  // The code that stands for 0, if that is the same in every block.
  std::optional<int> zero_point() const;
};
std::optional<BlockWeights> find_block_weights(const QuantisedProduct& product, int64_t block_steps = kBlockSteps);

}  // namespace canter::kernel
