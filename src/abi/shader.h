// What the GPU compiler and the Vulkan runtime agree on.
//
// A program for a GPU is a Program whose code is SPIR-V. Shaders reach all buffers by address, through a table that
// their PushConstants point to.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace canter {

// What a device offers, or what a program needs.
struct GpuFeatures {
  bool float64 = false;
  bool int64 = false;
  bool storage8 = false;  // Without these two, narrow elements are read and written through their words.
  bool storage16 = false;
  bool subgroups = false;   // Arithmetic across a subgroup.
  bool specials32 = false;  // The driver can be told to keep NaNs, infinities and the sign of zero.
  bool specials64 = false;
  bool subnormals32 = false;  // And subnormal numbers.
  bool subnormals64 = false;
  int64_t invocations = 0;  // In a workgroup.
  int64_t shared_bytes = 0;
  int64_t loop_trips = 0;  // Of all the loops in one invocation together.

  static constexpr int64_t kAnyTrips = std::numeric_limits<int64_t>::max();

  // For a program whose device is not known: what Vulkan promises everywhere, and any 64-bit types that it uses.
  static GpuFeatures portable();

  void add(const GpuFeatures& more);
  // Keeps only what `other` offers too.
  void intersect(const GpuFeatures& other);
};

// "vulkan", then each feature by Vulkan's name for it. This is a GPU program's `target`.
std::string to_string(const GpuFeatures& features);
inline bool is_gpu_target(std::string_view target) { return target.starts_with("vulkan"); }
// The first of a target's needs that `offered` does not meet, or nothing.
std::string first_missing(std::string_view target, const GpuFeatures& offered);

struct PushConstants {
  uint64_t table;  // The address of the step's addresses.
  uint32_t first_group;
  std::array<uint32_t, 2> parameters;
};

// A bound on one dispatch, and on one submission, far below what would make a watchdog reset a slow GPU.
constexpr double kMostOperationsAtOnce = 2e10;

}  // namespace canter
