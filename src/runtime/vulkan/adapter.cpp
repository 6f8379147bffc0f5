#include "runtime/vulkan/adapter.h"

#include <algorithm>
#include <array>
#include <span>

#include "runtime/vulkan/api.h"
#include "runtime/vulkan/features.h"

namespace canter::vulkan {
namespace {

// By VkPhysicalDeviceType: its name, and its place in the order of preference.
constexpr std::array<std::pair<const char*, int>, 5> kKinds = {
    {{"other", 3}, {"integrated GPU", 1}, {"discrete GPU", 0}, {"virtual GPU", 2}, {"software", 4}}};

const std::pair<const char*, int>& kind_of(const PhysicalDevice& device) {
  return kKinds[device.properties.deviceType < kKinds.size() ? device.properties.deviceType : 0];
}

bool find_queue(PhysicalDevice& device) {
  const auto families = enumerate<VkQueueFamilyProperties>(
      [&](auto... out) { vkGetPhysicalDeviceQueueFamilyProperties(device.handle, out...); });
  const auto with_only = [&](VkQueueFlags wanted) {
    return std::ranges::find_if(families, [&](const auto& family) {
      return (family.queueFlags & (VK_QUEUE_COMPUTE_BIT | VK_QUEUE_GRAPHICS_BIT)) == wanted;
    });
  };
  // Work on a graphics queue holds up the desktop.
  auto found = with_only(VK_QUEUE_COMPUTE_BIT);
  if (found == families.end()) found = with_only(VK_QUEUE_COMPUTE_BIT | VK_QUEUE_GRAPHICS_BIT);
  if (found == families.end()) return false;
  device.queue_family = found - families.begin();
  device.timestamp_bits = found->timestampValidBits;
  return true;
}

PhysicalDevice describe(VkPhysicalDevice handle) {
  PhysicalDevice device{.handle = handle};
  vkGetPhysicalDeviceProperties(handle, &device.properties);
  vkGetPhysicalDeviceMemoryProperties(handle, &device.memory);
  const auto extensions = enumerate<VkExtensionProperties>(
      [&](auto... out) { vkEnumerateDeviceExtensionProperties(handle, nullptr, out...); });
  device.is_portability_subset = has_extension(extensions, "VK_KHR_portability_subset");
  device.adapter = {.name = device.properties.deviceName, .kind = kind_of(device).first};
  for (const VkMemoryHeap& heap : std::span(device.memory.memoryHeaps, device.memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0)
      device.adapter.memory_bytes = std::max<uint64_t>(device.adapter.memory_bytes, heap.size);
  }
  std::string missing = read_features(device, extensions);
  if (missing.empty() && !find_queue(device)) missing = "a compute queue";
  if (!missing.empty()) device.adapter.problem = "its driver lacks " + missing;
  return device;
}

std::vector<PhysicalDevice> find_devices() {
  VkInstance owner = instance();
  std::vector<PhysicalDevice> devices;
  auto rank = [](const PhysicalDevice& device) {
    return std::pair(!device.adapter.problem.empty(), kind_of(device).second);
  };
  const auto query = [&](auto... out) {
    check(vkEnumeratePhysicalDevices(owner, out...), "vkEnumeratePhysicalDevices");
  };
  for (VkPhysicalDevice handle : enumerate<VkPhysicalDevice>(query)) {
    const PhysicalDevice device = describe(handle);
    devices.insert(std::ranges::upper_bound(devices, rank(device), {}, rank), device);
  }
  return devices;
}

}  // namespace

const std::vector<PhysicalDevice>& physical_devices() {
  static const auto& devices = *new std::vector(find_devices());
  return devices;
}

}  // namespace canter::vulkan
