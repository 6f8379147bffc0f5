#include "compiler/target/target.h"

#include <fmt/core.h>

#include <algorithm>

namespace canter {

DotInstruction dot_instruction(kernel::Kind multiply, kernel::Scalar sums, int64_t unsigned_operands, int words) {
  DotInstruction dot = is_real(sums) ? kDotBf16 : (multiply == kernel::Kind::MulPairs ? kDotI16 : kDotI8);
  if ((unsigned_operands & kernel::kUnsignedFirst) != 0) dot.lhs = DType::U8;
  if ((unsigned_operands & kernel::kUnsignedSecond) != 0) dot.rhs = DType::U8;
  dot.k *= words;
  return dot;
}

bool Target::has(const DotInstruction& dot) const { return std::ranges::find(dots, dot) != dots.end(); }

Target gpu_target(const GpuFeatures& features) {
  std::vector<DotInstruction> dots;
  if (features.bf16_matrices) dots.push_back({DType::BF16, DType::BF16, DType::F32, kWholeTiles});
  if (features.f16_matrices) dots.push_back({DType::F16, DType::F16, DType::F32, kWholeTiles});
  if (features.i8_matrices || features.int8_dots) dots.push_back({DType::I8, DType::I8, DType::I32, kWholeTiles});
  const GpuTuning gpu_tuning = gpu_tuning_of(features);
  Tuning tuning = kGpuTuning;
  // Estimates. Scores that stay in the cache cost less to store than to compute again in each kernel of a gradient.
  tuning.attention = {.least_rows = 1,
                      .least_keys = 32,
                      .most_depth = 256,
                      .least_bytes = int64_t{4} << 10,
                      .least_recomputed_bytes = int64_t{16} << 20,
                      .busy_tiles = 2 * gpu_tuning.cores};
  return {.has_f64 = features.float64,
          .shares_host_memory = false,
          .dots = std::move(dots),
          .computed_gemm_operands = 2,
          .tuning = tuning,
          .gpu = features,
          .gpu_tuning = gpu_tuning};
}

std::string describe_cpu_code(const Target& target) {
  const CpuFeatures& cpu = target.cpu;
  std::string text =
      fmt::format("{} {} {} cache={} threads={}", cpu.triple, cpu.name, cpu.features, cpu.l2_bytes, target.threads);
  for (const auto& [name, value] : target.overrides) text += fmt::format(" {}={}", name, value);
  return text;
}

}  // namespace canter
