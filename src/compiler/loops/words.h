// A GPU moves narrow elements best as the 32-bit words that hold them.
#pragma once

#include <span>

#include "compiler/loops/function.h"

namespace canter::gpu {

using namespace loops;

// Which of a shader's buffers can be addressed in words.
struct WordBuffers {
  bool contains(int64_t buffer) const {
    return buffer < argument_count && (buffer >= std::ssize(misalignments) || misalignments[buffer] % 4 == 0);
  }

  std::span<const int> misalignments;  // In bytes. Arguments past these are aligned.
  int argument_count;
};

// Takes each narrow element whose place in its word is known out of a load of that word.
kernel::Substitution word_loads(WordBuffers buffers);

// The word that holds `parts`, the first in its lowest bits. Parts that came out of one word give that word again.
Expr pack_word(const Exprs& parts);

// Applies word_loads(), and makes one store of those in a Write that fill a word together.
void use_whole_words(Block& block, WordBuffers buffers);

// The places of the `count` stores from `first` on that fill one aligned run of a buffer under one guard, in the order
// of the run, or nothing.
std::vector<size_t> find_run(const kernel::Stores& stores, size_t first, int count);

}  // namespace canter::gpu
