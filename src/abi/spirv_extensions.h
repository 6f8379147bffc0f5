// What Canter uses of SPV_KHR_cooperative_matrix and SPV_KHR_bfloat16, which are newer than Debian 12's headers.
#pragma once

#include <cstdint>

namespace canter::spirv {

constexpr uint32_t kCapabilityBFloat16Type = 5116;
constexpr uint32_t kCapabilityBFloat16Matrix = 5118;
constexpr uint32_t kCapabilityMatrix = 6022;

constexpr uint32_t kOpTypeMatrix = 4456;
constexpr uint32_t kOpMatrixLoad = 4457;
constexpr uint32_t kOpMatrixStore = 4458;
constexpr uint32_t kOpMatrixMulAdd = 4459;

constexpr uint32_t kBFloat16Encoding = 0;
constexpr uint32_t kRowMajor = 0;
constexpr uint32_t kColumnMajor = 1;
constexpr uint32_t kAllSignedComponents = 0xF;

}  // namespace canter::spirv
