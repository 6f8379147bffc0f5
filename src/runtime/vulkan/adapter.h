// What a Vulkan device is and offers.
#pragma once

#include <cstdint>
#include <string>

#include "abi/shader.h"

namespace canter::vulkan {

struct Adapter {
  std::string name;
  std::string kind;  // "discrete GPU", "integrated GPU", "virtual GPU", "software" or "other".
  std::string driver;
  uint64_t memory_bytes = 0;
  GpuFeatures features;
  std::string problem;  // Why Canter cannot use it, or empty.
};

}  // namespace canter::vulkan
