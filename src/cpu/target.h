// What schedules and code generation need to know about a CPU.
#pragma once

#include <cstdint>
#include <string>

#include "kernel/expr.h"

namespace canter::cpu {

struct Target {
  std::string triple;
  std::string name;      // LLVM's name for the CPU.
  std::string features;  // LLVM's list, such as "+avx2,-avx512f".

  int vector_bytes = 16;
  int registers = 16;               // Vector registers.
  bool fused = false;               // Multiply and add with one rounding.
  bool halves = false;              // Conversions between f16 and f32.
  bool avx512 = false;              // Masks on any access, scaling by a power of two, and tables of 16 floats.
  bool multiplies_pairs = false;    // MulPairs of integers on a whole vector is one instruction.
  bool multiplies_bfloats = false;  // The same for bf16s, and it is as fast as MulAdd.
  int quad_bits = 0;  // The most bits for which SumQuads on a whole vector is fast; 8 means one instruction a pair.
  int64_t cache_bytes = int64_t{512} * 1024;  // One core's second level.
  int threads = 1;                            // How many tasks to aim for. It never changes a result.

  bool is_x86() const { return triple.starts_with("x86"); }
  int lanes(kernel::Scalar type) const { return vector_bytes / kernel::bytes_of(type); }
  // Everything above, as text.
  std::string description() const;
};

// The CPU that LLVM calls `name`, or this machine's if that is empty.
Target find_target(const std::string& name);

}  // namespace canter::cpu
