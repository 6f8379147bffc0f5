#include "compiler/target/gpus.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/error.h"

namespace canter {
namespace {

constexpr MatrixShape kCube = {16, 16, 16};

struct Family {
  const char* name;
  int64_t cores;  // Of a middling member.
  int64_t subgroup_size;
  int64_t shared_kilobytes;
  int64_t accumulators;
  int64_t matrix_accumulators = 64;
  bool float64 = false;
  bool float16 = true;
  bool int8_dots = true;
  bool loads_matrices_across_k = true;
  MatrixShape f16_matrices, bf16_matrices, i8_matrices;
};

// The features are from the drivers' sources. `./dev gpu-stats` checks the accumulators against AMD's and Intel's
// compilers. AMD's Windows driver offers only half of the hardware's 64 KB of shared memory.
// clang-format off
constexpr Family kFamilies[] = {
    {.name = "rdna2", .cores = 40, .subgroup_size = 32, .shared_kilobytes = 32, .accumulators = 64, .float64 = true},
    {.name = "rdna3", .cores = 60, .subgroup_size = 32, .shared_kilobytes = 64, .accumulators = 64, .float64 = true,
     .loads_matrices_across_k = false, .f16_matrices = kCube, .i8_matrices = kCube},
    {.name = "rdna4", .cores = 56, .subgroup_size = 32, .shared_kilobytes = 32, .accumulators = 64, .float64 = true,
     .loads_matrices_across_k = false, .f16_matrices = kCube, .bf16_matrices = kCube, .i8_matrices = kCube},
    {.name = "xe", .cores = 6, .subgroup_size = 0, .shared_kilobytes = 64, .accumulators = 32},
    {.name = "arc", .cores = 32, .subgroup_size = 0, .shared_kilobytes = 64, .accumulators = 32},
    {.name = "xe2", .cores = 20, .subgroup_size = 16, .shared_kilobytes = 64, .accumulators = 32, .matrix_accumulators = 16,
     .float64 = true, .f16_matrices = {8, 16, 16}, .i8_matrices = {8, 16, 32}},
    {.name = "apple", .cores = 16, .subgroup_size = 32, .shared_kilobytes = 32, .accumulators = 32, .float16 = false,
     .int8_dots = false},
    {.name = "nvidia", .cores = 68, .subgroup_size = 32, .shared_kilobytes = 48, .accumulators = 64, .float64 = true,
     .f16_matrices = kCube, .bf16_matrices = kCube, .i8_matrices = {16, 16, 32}},
};
// clang-format on

const Family* find_family(const std::string& name) {
  const auto* found = std::ranges::find(kFamilies, name, &Family::name);
  return found != std::end(kFamilies) ? found : nullptr;
}

}  // namespace

GpuTuning gpu_tuning_of(const GpuFeatures& features) {
  GpuTuning tuning;
  if (const Family* family = find_family(features.family))
    tuning = {family->cores, family->accumulators, family->matrix_accumulators, family->loads_matrices_across_k,
              Division::ByReciprocal};
  if (features.family == "software") tuning = {.division = Division::Exact, .unrolls = false};
  tuning.adds_and_multiplies_by_fma = features.family == "apple";
  if (features.cores != 0) tuning.cores = features.cores;
  return tuning;
}

std::vector<std::string> described_gpus() {
  std::vector<std::string> names;
  for (const Family& family : kFamilies) names.emplace_back(family.name);
  return names;
}

GpuFeatures described_gpu(const std::string& name) {
  const Family* family = find_family(name);
  if (family == nullptr)
    fail(ErrorKind::Invalid, "there is no GPU called '{}'; there are {}", name, fmt::join(described_gpus(), ", "));
  return {.float64 = family->float64,
          .int64 = true,
          .storage8 = true,
          .storage16 = true,
          .float16 = family->float16,
          .int8_dots = family->int8_dots,
          .invocations = 1024,
          .shared_bytes = family->shared_kilobytes * 1024,
          .loop_trips = GpuFeatures::kAnyTrips,
          .subgroup_size = family->subgroup_size,
          .f16_matrices = family->f16_matrices,
          .bf16_matrices = family->bf16_matrices,
          .i8_matrices = family->i8_matrices,
          .family = name};
}

}  // namespace canter
