#include "abi/shader.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <vector>

namespace canter {
namespace {

constexpr std::pair<std::string_view, bool GpuFeatures::*> kFlags[] = {
    {"shaderFloat64", &GpuFeatures::float64},
    {"shaderInt64", &GpuFeatures::int64},
    {"storageBuffer8BitAccess", &GpuFeatures::storage8},
    {"storageBuffer16BitAccess", &GpuFeatures::storage16},
    {"subgroupArithmetic", &GpuFeatures::subgroups},
    {"shaderSignedZeroInfNanPreserveFloat32", &GpuFeatures::specials32},
    {"shaderSignedZeroInfNanPreserveFloat64", &GpuFeatures::specials64},
    {"shaderDenormPreserveFloat32", &GpuFeatures::subnormals32},
    {"shaderDenormPreserveFloat64", &GpuFeatures::subnormals64},
    {"shaderFloat16", &GpuFeatures::float16},
    {"shaderIntegerDotProduct", &GpuFeatures::int8_dots},
};

constexpr std::pair<std::string_view, MatrixShape GpuFeatures::*> kMatrices[] = {
    {"cooperativeMatrixFloat16", &GpuFeatures::f16_matrices},
    {"cooperativeMatrixBFloat16", &GpuFeatures::bf16_matrices},
    {"cooperativeMatrixInt8", &GpuFeatures::i8_matrices},
};

constexpr std::pair<std::string_view, int64_t GpuFeatures::*> kLimits[] = {
    {"maxComputeWorkGroupInvocations=", &GpuFeatures::invocations},
    {"maxComputeSharedMemorySize=", &GpuFeatures::shared_bytes},
    {"loopTrips=", &GpuFeatures::loop_trips},
};

// Those that a program and a device must have alike.
std::vector<std::string> exact_features(const GpuFeatures& features) {
  std::vector<std::string> words;
  if (features.subgroup_size != 0) words.push_back(fmt::format("subgroupSize={}", features.subgroup_size));
  for (const auto& [name, member] : kMatrices) {
    if (const MatrixShape& shape = features.*member)
      words.push_back(fmt::format("{}={}x{}x{}", name, shape.m, shape.n, shape.k));
  }
  return words;
}

bool offers(const GpuFeatures& offered, std::string_view need) {
  for (const auto& [name, flag] : kFlags) {
    if (need == name) return offered.*flag;
  }
  for (const auto& [name, limit] : kLimits) {
    int64_t wanted = 0;
    if (need.starts_with(name) &&
        std::from_chars(need.data() + name.size(), need.data() + need.size(), wanted).ec == std::errc())
      return wanted <= offered.*limit;
  }
  return need == "vulkan" || std::ranges::count(exact_features(offered), need) > 0;
}

}  // namespace

GpuFeatures GpuFeatures::portable() {
  return {.float64 = true, .int64 = true, .invocations = 128, .shared_bytes = 16384, .loop_trips = kAnyTrips};
}

void GpuFeatures::add(const GpuFeatures& more) {
  for (const auto& [name, flag] : kFlags) this->*flag |= more.*flag;
  for (const auto& [name, limit] : kLimits) this->*limit = std::max(this->*limit, more.*limit);
  if (more.subgroup_size != 0) subgroup_size = more.subgroup_size;
  for (const auto& [name, shape] : kMatrices) {
    if (more.*shape) this->*shape = more.*shape;
  }
}

void GpuFeatures::intersect(const GpuFeatures& other) {
  for (const auto& [name, flag] : kFlags) this->*flag &= other.*flag;
  for (const auto& [name, limit] : kLimits) this->*limit = std::min(this->*limit, other.*limit);
  if (subgroup_size != other.subgroup_size) subgroup_size = 0;
  for (const auto& [name, shape] : kMatrices) {
    if (subgroup_size == 0 || this->*shape != other.*shape) this->*shape = {};
  }
  if (family != other.family) family.clear();
  cores = std::min(cores, other.cores);
}

std::string to_string(const GpuFeatures& features) {
  std::string text = "vulkan";
  for (const auto& [name, flag] : kFlags) text += features.*flag ? fmt::format(" {}", name) : "";
  for (const auto& [name, limit] : kLimits) text += fmt::format(" {}{}", name, features.*limit);
  for (const std::string& word : exact_features(features)) text += " " + word;
  return text;
}

std::string first_missing(std::string_view target, const GpuFeatures& offered) {
  while (!target.empty()) {
    const std::string_view need = target.substr(0, target.find(' '));
    if (!offers(offered, need)) return std::string(need);
    target.remove_prefix(std::min(need.size() + 1, target.size()));
  }
  return {};
}

}  // namespace canter
