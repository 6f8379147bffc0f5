// Vulkan's functions, which are looked up when they are first wanted, and its errors.
#pragma once

#include <volk.h>

#include <string_view>
#include <vector>

#include "runtime/vulkan/adapter.h"

namespace canter::vulkan {

// Throws, with the result's name and what to try, unless it is a success.
void check(VkResult result, std::string_view call);

// The process's one instance. Throws if there is no loader or no driver.
VkInstance instance();

// A promise that a shader can ask of the driver for floats of some width, by SPIR-V's numbers.
struct FloatControl {
  uint32_t capability, execution_mode, bits;
};

// What Vulkan tells of an adapter, beyond what its users need.
struct PhysicalDevice {
  VkPhysicalDevice handle = nullptr;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  uint64_t largest_allocation = 0;
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;
  bool is_portability_subset = false;
  bool can_choose_subgroup_size = false;
  std::vector<FloatControl> float_controls;  // All that can be asked for together.
  Adapter adapter;
};

// In the order of list_devices().
const std::vector<PhysicalDevice>& physical_devices();

// The items of a Vulkan query that is first asked for their number.
template <typename T, typename Query>
std::vector<T> enumerate(const Query& query) {
  uint32_t count = 0;
  query(&count, nullptr);
  std::vector<T> items(count);
  query(&count, items.data());
  items.resize(count);
  return items;
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name);

}  // namespace canter::vulkan
