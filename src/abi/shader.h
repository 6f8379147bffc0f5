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

// An M by K matrix times a K by N one, which a subgroup adds to an accumulator in one step. All 0 if there is none.
struct MatrixShape {
  int64_t m = 0, n = 0, k = 0;

  explicit operator bool() const { return m != 0; }
  bool operator==(const MatrixShape&) const = default;
};

// What a device offers, or what a program needs.
struct GpuFeatures {
  bool float64 = false;
  bool int64 = false;
  bool storage8 = false;  // Without these two, narrow elements are read and written through their words.
  bool storage16 = false;
  // Only the earliest files need these five.
  bool subgroups = false;   // Arithmetic across a subgroup.
  bool specials32 = false;  // The driver can be told to keep NaNs, infinities and the sign of zero.
  bool specials64 = false;
  bool subnormals32 = false;  // And subnormal numbers.
  bool subnormals64 = false;

  bool float16 = false;     // It converts to and from f16 as IEEE 754 does.
  bool int8_dots = false;   // It has a fast dot product of the bytes of two words.
  int64_t invocations = 0;  // In a workgroup.
  int64_t shared_bytes = 0;
  int64_t loop_trips = 0;  // Of all the loops in one invocation together.
  // If not 0, a shader can ask for full subgroups of just this size, and shuffle values within them.
  int64_t subgroup_size = 0;
  // Cooperative matrices of these types, with sums in 32 bits.
  MatrixShape f16_matrices, bf16_matrices, i8_matrices;

  // No program needs these two, but they guide the compiler's choices.
  std::string family;  // Such as "rdna3", "software", or empty if it is not known.
  int64_t cores = 0;   // NVIDIA's multiprocessors, AMD's compute units and the like, or 0 if that is not known.

  static constexpr int64_t kAnyTrips = std::numeric_limits<int64_t>::max();

  // For a program whose device is not known: what Vulkan promises everywhere, and any 64-bit types that it uses.
  static GpuFeatures portable();

  bool has_matrices() const { return f16_matrices || bf16_matrices || i8_matrices; }
  void drop_matrices() { f16_matrices = bf16_matrices = i8_matrices = {}; }

  void add(const GpuFeatures& more);
  // Keeps only what `other` offers too.
  void intersect(const GpuFeatures& other);
};

// "vulkan", then each feature by Vulkan's name for it. This is a GPU program's `target`.
std::string to_string(const GpuFeatures& features);
inline bool is_gpu_target(std::string_view target) { return target.starts_with("vulkan"); }
// The first of a target's needs that `offered` does not meet, or nothing.
std::string first_missing(std::string_view target, const GpuFeatures& offered);

// A shader that has this as an OpSourceExtension must run in full subgroups of the device's `subgroup_size`.
constexpr std::string_view kFixedSubgroups = "canter.fixed_subgroups";

struct PushConstants {
  uint64_t table;  // The address of the step's addresses.
  uint32_t first_group;
  std::array<uint32_t, 2> parameters;
};

// A bound on one dispatch, and on one submission, far below what would make a watchdog reset a slow GPU.
constexpr double kMostOperationsAtOnce = 2e10;

}  // namespace canter
