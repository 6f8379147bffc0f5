// Asks a driver what its device can do.
#pragma once

#include "runtime/vulkan/api.h"

namespace canter::vulkan {

// Fills in the device's features, limits and driver. Returns what it lacks of what Canter requires, if anything.
std::string read_features(PhysicalDevice& device, const std::vector<VkExtensionProperties>& extensions);

}  // namespace canter::vulkan
