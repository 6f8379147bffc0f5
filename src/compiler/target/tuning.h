// The numbers by which the compiler weighs its choices, for each microarchitecture. An "operation" is one simple
// instruction on one element.
#pragma once

#include <array>
#include <cstdint>

namespace canter {

// When attention is fused, so that its scores are never stored. See kernel/attention.h.
struct AttentionTuning {
  int64_t least_rows = 0;  // Queries that share their keys. 0 if the target has no schedule for attention.
  int64_t least_keys = 0;
  int64_t most_depth = 0;  // Elements in a query or a value.
  // The size of all the scores from which fusing pays: where each is computed once, and where several kernels each
  // compute it again, as in a gradient.
  int64_t least_bytes = 0;
  int64_t least_recomputed_bytes = 0;
  // With fewer tiles of queries than this, the keys are split into parts that run side by side.
  int64_t busy_tiles = 0;
  int64_t tile_rows = 64;  // Queries in such a tile.
  // Computing scores again pays only in rows this many times as long as a query, without and with a causal mask.
  int64_t recomputed_keys_per_depth = 0;
  int64_t recomputed_masked_keys_per_depth = 0;
};

struct Tuning {
  // Fusion.
  double launch_operations;  // What one more kernel costs.
  double operand_reuse;      // How many products a GEMM gets from each element of an operand that it computes.

  // Tile-and-fuse.
  int64_t chain_array_bytes;  // From this size on, an array between two kernels is worth tiling them for.
  int64_t chain_tile_bytes;   // The size of tile to aim for.

  // The temporaries that independent kernels may make early, so as to run side by side. 0 runs one kernel at a time.
  int64_t wave_bytes;
  // The lines that keep the device busy if each is scanned in order. A scan with fewer is done in blocks.
  int64_t busy_scan_lines;
  // The invocations that fill a GPU. A reduction with fewer results is split along K.
  int64_t busy_invocations;

  // Products per second with the bf16 dot instruction, if there is one, over those with f32 multiply-adds.
  double bf16_dot_speedup;
  // Whether one access for each lane beats the gather and scatter instructions.
  bool has_slow_gathers = false;

  // The memory that a program may keep for what it computes once from frozen weights.
  int64_t prepared_bytes = 0;
  bool prefers_channels_last = false;  // Between convolutions.

  AttentionTuning attention = {};
};

// Measured on two cores of Intel's Skylake. It also serves CPUs that nobody has measured, such as AArch64's.
constexpr Tuning kCpuTuning = {
    .launch_operations = 1500,
    .operand_reuse = 2048,
    .chain_array_bytes = int64_t{2} << 20,
    .chain_tile_bytes = int64_t{640} << 10,  // Stays in one core's second-level cache.
    .wave_bytes = 0,
    .busy_scan_lines = 0,
    .busy_invocations = 0,
    .bf16_dot_speedup = 1,
    .prepared_bytes = int64_t{2} << 30,
    .prefers_channels_last = true,
    // Measured on Ice Lake. Below these sizes a chain keeps the scores in cache, with fewer operations.
    .attention = {.least_rows = 32,
                  .least_keys = 64,
                  .most_depth = 256,
                  .least_bytes = int64_t{1} << 18,
                  .least_recomputed_bytes = int64_t{8} << 20,
                  .recomputed_keys_per_depth = 32,
                  .recomputed_masked_keys_per_depth = 8},
};

// Measured on two cores of Zen 3, Zen 4 and Zen 5.
constexpr Tuning kZenTuning = [] {
  Tuning tuning = kCpuTuning;
  tuning.bf16_dot_speedup = 2;
  tuning.has_slow_gathers = true;
  return tuning;
}();

// An x86 CPU takes the first row whose features it has. Features also mark CPUs that are newer than LLVM's names.
struct Microarchitecture {
  const char* features;
  Tuning tuning;
};
constexpr std::array kX86Microarchitectures = {
    Microarchitecture{"+sse4a", kZenTuning},
    Microarchitecture{"+sse4.2", kCpuTuning},
};

// Estimates: no GPU has been timed with other values.
constexpr Tuning kGpuTuning = {
    .launch_operations = 100'000,  // A dispatch with its barrier takes about 2 µs.
    .operand_reuse = 64,           // A side of a workgroup's tile.
    .chain_array_bytes = int64_t{64} << 20,
    .chain_tile_bytes = int64_t{16} << 20,  // Keeps a whole GPU busy.
    .wave_bytes = int64_t{16} << 20,
    .busy_scan_lines = 8192,
    .busy_invocations = 32768,
    .bf16_dot_speedup = 1,
};

}  // namespace canter
