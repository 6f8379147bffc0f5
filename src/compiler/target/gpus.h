// The families of GPUs that the compiler knows: what a typical member offers, and how to schedule for it.
#pragma once

#include <string>
#include <vector>

#include "abi/shader.h"

namespace canter {

enum class Division : uint8_t {
  Exact,         // The driver rounds a quotient correctly.
  ByReciprocal,  // It multiplies by a rounded reciprocal, and its multiply-add is fused.
  Unknown,
};

// The defaults are for a device that is not known.
struct GpuTuning {
  int64_t cores = 32;
  // How many 32-bit accumulators an invocation can keep beside a GEMM's operands, without spilling.
  int64_t accumulators = 32;
  int64_t matrix_accumulators = 32;  // The same, in cooperative matrices.
  // Whether a cooperative matrix loads as fast across K as along it. If not, operands are transposed as they are
  // staged.
  bool loads_matrices_across_k = true;
  Division division = Division::Unknown;
  // Whether it pays to write inner loops out in full. A software device would take seconds to compile them.
  bool unrolls = true;
  // Metal has no NoContraction, so MoltenVK calls an unoptimised function for each sum and product that has it. Written
  // as fused multiply-adds, they are as exact, and take one instruction.
  bool adds_and_multiplies_by_fma = false;
};

GpuTuning gpu_tuning_of(const GpuFeatures& features);

// The names that `canter compile --gpu` takes.
std::vector<std::string> described_gpus();
// Throws if there is no such name.
GpuFeatures described_gpu(const std::string& name);

}  // namespace canter
