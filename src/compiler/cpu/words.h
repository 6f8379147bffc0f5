// A contraction of narrow operands, as one of 32-bit words that each hold two or four neighbours along K.
#pragma once

#include <optional>

#include "compiler/kernel/kernel.h"

namespace canter::cpu {

// The I32 that holds `operand` for as many neighbours along `k` as fit. `words` counts such runs.
kernel::Expr word_of(kernel::Expr operand, kernel::Expr k, kernel::Expr words);

// The kernel with its WideMul as a MulPairs or a MulQuads, if it is such a contraction and K fills whole words. An
// operand whose neighbours lie side by side in memory becomes a plain load, which a microkernel can read in place.
std::optional<kernel::Kernel> with_words(const kernel::Kernel& kernel);

}  // namespace canter::cpu
