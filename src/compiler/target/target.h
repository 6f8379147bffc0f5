// What every stage of the compiler may know about the device that a program is for. A stage asks for the fact that it
// needs, and never for the kind of device.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "abi/shader.h"
#include "compiler/kernel/expr.h"
#include "compiler/target/gpus.h"
#include "compiler/target/tuning.h"
#include "support/dtype.h"

namespace canter {

// An instruction that adds `k` products of narrow numbers to each element of an accumulator.
struct DotInstruction {
  DType lhs, rhs, accumulator;
  int k;

  // The 32-bit words that those numbers fill. A CPU's instruction that takes several multiplies small matrices.
  int words() const { return k * bit_width(lhs) / 32; }
  DotInstruction mirrored() const { return {rhs, lhs, accumulator, k}; }
  bool operator==(const DotInstruction&) const = default;
};

// As `k`: a GPU's instruction, whose schedule lays the operands out for itself in shared memory.
constexpr int kWholeTiles = 0;

constexpr DotInstruction kDotI16 = {DType::I16, DType::I16, DType::I32, 2};     // pmaddwd
constexpr DotInstruction kDotBf16 = {DType::BF16, DType::BF16, DType::F32, 2};  // vdpbf16ps, bfdot
constexpr DotInstruction kDotU8 = {DType::U8, DType::I8, DType::I32, 4};        // vpdpbusd (VNNI), usdot
constexpr DotInstruction kDotI8 = {DType::I8, DType::I8, DType::I32, 4};        // sdot
constexpr DotInstruction kDotU8U8 = {DType::U8, DType::U8, DType::I32, 4};      // udot
constexpr DotInstruction kDotU4 = {DType::U4, DType::I8, DType::I32,
                                   4};  // sdot; pmaddubsw, which nibbles cannot saturate

constexpr int kArmMatrixWords = 2;  // smmla, ummla, usmmla and bfmmla, which make 2 x 2 sums.
constexpr int kAmxWords = 16;       // tdpbssd, tdpbusd, tdpbsud, tdpbuud and tdpbf16ps, which make 16 x 16.

// The row for a MulPairs or a MulQuads, if its instruction takes `words` at once.
DotInstruction dot_instruction(kernel::Kind multiply, kernel::Scalar sums, int64_t unsigned_operands, int words = 1);

// What LLVM and the CPU's schedules need to know.
struct CpuFeatures {
  std::string triple;
  std::string name;      // LLVM's name for the CPU.
  std::string features;  // LLVM's list, such as "+avx2,-avx512f".

  int vector_bytes = 16;
  int registers = 16;  // Vector registers.
  bool has_fma = false;
  bool has_f16_conversions = false;
  bool has_bf16_narrowing = false;         // From a whole vector of f32. It takes subnormals for zero.
  bool has_avx2 = false;                   // Permutes of a whole vector by indices in another.
  bool has_avx512 = false;                 // Masks on any access, scaling by a power of two, and tables of 16 floats.
  bool is_x86_64_v4 = false;               // It also has all the scalar instructions of that level.
  bool has_byte_permutes = false;          // AVX-512's VBMI.
  int64_t l2_bytes = int64_t{512} * 1024;  // Of one core.

  bool is_x86() const { return triple.starts_with("x86"); }
};

class Stopwatch;

struct Target {
  bool has_f64 = true;
  // Whether a routine reads the device's buffers where they are. If not, work that has a formula is kept on the device.
  bool shares_host_memory = true;
  std::vector<DotInstruction> dots;  // Those that are faster than widening the operands, each either way round.
  // How many of a GEMM's operands can be computed on their way into fast memory. The rest must be in memory already.
  int computed_gemm_operands = 1;
  Tuning tuning = kCpuTuning;

  // Each back end reads its own.
  CpuFeatures cpu;
  GpuFeatures gpu;
  GpuTuning gpu_tuning;

  // The user's choices.
  int threads = 1;                // How many tasks to aim for. It never changes a result.
  bool int8_activations = false;  // Whether products with quantised weights may round their other operand.
  bool half_products = false;     // Whether f32 products may round their operands to f16, for matrix units.
  // Values that replace a schedule's own choices, by names such as "gemm.block_k". See loops/config.h.
  std::map<std::string, int64_t> overrides;

  // If set, heavy kernels are tried with several configs.
  std::shared_ptr<const Stopwatch> stopwatch;

  bool has(const DotInstruction& dot) const;
  // The widest unsigned codes that a four-way dot instruction takes, or 0 if there is none.
  int dot_code_bits() const { return has(kDotU8) ? 8 : (has(kDotU4) ? 4 : 0); }
  int lanes(kernel::Scalar type) const { return cpu.vector_bytes / kernel::bytes_of(type); }
};

// The device's cooperative matrices whose operands are F16, BF16 or I8.
auto& matrices_of(auto& features, kernel::Scalar type) {
  if (type == kernel::Scalar::I8) return features.i8_matrices;
  return type == kernel::Scalar::F16 ? features.f16_matrices : features.bf16_matrices;
}

Target gpu_target(const GpuFeatures& features);

// All that a CPU's machine code for a kernel depends on.
std::string describe_cpu_code(const Target& target);

}  // namespace canter
