// The cheapest single instruction for any rearrangement of one or two vector registers.
#pragma once

#include "compiler/emit/x86/builder.h"

namespace canter::cpu::x86 {

struct ByteShuffle {
  std::array<Register, 2> sources;
  std::vector<int> picks;  // For each byte of the result. The second source's are numbered from kVectorBytes.
};

Register shuffle_bytes(Builder& code, ByteShuffle shuffle, bool has_byte_permutes);

// The first `bytes` of `low`, and then those of `high`. They are a power of two, from 8 to 32.
Register concatenate(Builder& code, Register low, Register high, int bytes);

}  // namespace canter::cpu::x86
