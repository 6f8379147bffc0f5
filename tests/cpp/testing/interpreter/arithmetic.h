// The instructions that make one scalar from others.
#pragma once

#include "testing/interpreter/interpreter.h"
#include "testing/interpreter/module.h"

namespace canter::interpreter {

struct Operation {
  uint32_t op;  // Or the number of an instruction of GLSL.std.450.
  bool is_extended;
  int from_bits, to_bits;  // Of the first operand, and of the result.
};

// Operands and results are zero-extended.
uint64_t compute(const Operation& operation, uint64_t a, uint64_t b, uint64_t c, const Device& device);

inline int64_t with_sign(uint64_t x, int bits) { return static_cast<int64_t>(x << (64 - bits)) >> (64 - bits); }

}  // namespace canter::interpreter
