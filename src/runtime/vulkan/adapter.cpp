#include "runtime/vulkan/adapter.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>

#include "runtime/vulkan/api.h"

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
  const auto found = std::ranges::find_if(
      families, [](const auto& family) { return (family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; });
  if (found == families.end()) return false;
  device.queue_family = found - families.begin();
  device.timestamp_bits = found->timestampValidBits;
  return true;
}

// Returns what is missing.
std::string read_features(PhysicalDevice& device) {
  if (device.properties.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it in.
  VkPhysicalDeviceVulkan12Properties properties12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan11Properties properties11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                                                  .pNext = &properties12};
  VkPhysicalDeviceProperties2 properties{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                         .pNext = &properties11};
  vkGetPhysicalDeviceProperties2(device.handle, &properties);
  VkPhysicalDeviceVulkan12Features features12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan11Features features11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                              .pNext = &features12};
  VkPhysicalDeviceFeatures2 features{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &features11};
  vkGetPhysicalDeviceFeatures2(device.handle, &features);

  const VkPhysicalDeviceLimits& limits = properties.properties.limits;
  const bool own_subnormals = properties12.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE ||
                              properties12.shaderDenormPreserveFloat32 == properties12.shaderDenormPreserveFloat64;
  device.largest_allocation = properties11.maxMemoryAllocationSize;
  device.adapter.driver = fmt::format("{} {}", properties12.driverName, properties12.driverInfo);
  device.adapter.features = {
      .float64 = features.features.shaderFloat64 != 0,
      .int64 = features.features.shaderInt64 != 0,
      .storage8 = features12.storageBuffer8BitAccess != 0,
      .storage16 = features11.storageBuffer16BitAccess != 0,
      .subgroups = (properties11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
                   (properties11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT) != 0,
      .specials32 = properties12.shaderSignedZeroInfNanPreserveFloat32 != 0,
      .specials64 = properties12.shaderSignedZeroInfNanPreserveFloat64 != 0,
      .subnormals32 = own_subnormals && properties12.shaderDenormPreserveFloat32 != 0,
      .subnormals64 = own_subnormals && properties12.shaderDenormPreserveFloat64 != 0,
      .invocations = std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
      .shared_bytes = limits.maxComputeSharedMemorySize,
      // Lavapipe ends a shader's loops after this many trips in all, and says nothing.
      .loop_trips = properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE ? 65535 : GpuFeatures::kAnyTrips};
  if (features12.bufferDeviceAddress == 0) return "bufferDeviceAddress";
  if (features12.timelineSemaphore == 0) return "timelineSemaphore";
  return find_queue(device) ? "" : "a compute queue";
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
  if (const std::string missing = read_features(device); !missing.empty())
    device.adapter.problem = "its driver lacks " + missing;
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
