// A Vulkan layer that makes the driver below it look like another device, or fail.
//   TEST_VULKAN_PROFILE=NAME        one of kProfiles
//   TEST_VULKAN_FAIL=FUNCTION:N     that function returns the VkResult N
//   TEST_VULKAN_FAIL_ONCE_MADE=FILE  but only from when this file exists
//   TEST_VULKAN_CODE_BYTES=N        pipeline caches have N bytes, and each that is given back prints a line
//   TEST_VULKAN_WRONG_MATRICES=1    cooperative matrices give wrong answers
#include <vulkan/vk_layer.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr uint64_t kMiB = uint64_t{1} << 20U;
constexpr std::string_view kSubset = "VK_KHR_portability_subset";

// A layer can only take away, so each figure is the lesser of this and the driver's.
struct Profile {
  std::string_view name;
  bool float64 = true;
  bool int64 = true;
  bool narrow_storage = true;
  bool subgroups = true;
  bool addresses = true;
  bool portability_subset = false;
  bool discrete = false;  // It says that its memory is not the host's.
  uint32_t invocations = 1024;
  uint32_t shared_bytes = 65536;
  uint64_t largest_allocation = 4096 * kMiB;
};

constexpr Profile kProfiles[] = {
    {.name = ""},
    {.name = "apple", .float64 = false, .portability_subset = true, .shared_bytes = 32768},
    {.name = "intel", .float64 = false},
    {.name = "amd", .discrete = true, .shared_bytes = 32768, .largest_allocation = 2048 * kMiB},
    // The least that Vulkan 1.2 with device addresses allows.
    {.name = "least",
     .float64 = false,
     .int64 = false,
     .narrow_storage = false,
     .subgroups = false,
     .invocations = 128,
     .shared_bytes = 16384,
     .largest_allocation = 1024 * kMiB},
    {.name = "old", .addresses = false},
};

std::string_view setting(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}

const Profile& profile() {
  const auto* found = std::ranges::find(kProfiles, setting("TEST_VULKAN_PROFILE"), &Profile::name);
  if (found == std::end(kProfiles)) std::abort();
  return *found;
}

// Read at each call, so that a test can make a device fail once it is in use.
VkResult injected(std::string_view function) {
  const std::string_view wanted = setting("TEST_VULKAN_FAIL");
  if (!wanted.starts_with(function) || wanted.size() <= function.size()) return VK_SUCCESS;
  const std::string_view trigger = setting("TEST_VULKAN_FAIL_ONCE_MADE");
  if (!trigger.empty() && !std::filesystem::exists(trigger)) return VK_SUCCESS;
  return static_cast<VkResult>(std::stoi(std::string(wanted.substr(function.size() + 1))));
}

// The tests make one instance and one device.
VkInstance the_instance = nullptr;
VkDevice the_device = nullptr;
PFN_vkGetInstanceProcAddr next_instance_function = nullptr;
PFN_vkGetDeviceProcAddr next_device_function = nullptr;
std::map<std::string_view, PFN_vkVoidFunction> instance_functions;

template <typename Function>
Function below(std::string_view name) {
  return reinterpret_cast<Function>(instance_functions.at(name));
}

template <typename Struct>
Struct* find_in_chain(const void* chain, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(const_cast<void*>(chain));
  while (link != nullptr && link->sType != type) link = link->pNext;
  return reinterpret_cast<Struct*>(link);
}

// The loader's link to the next layer, which is moved on for that one.
template <typename CreateInfo>
auto take_link(const void* chain, VkStructureType type) {
  auto* info = find_in_chain<CreateInfo>(chain, type);
  while (info->function != VK_LAYER_LINK_INFO) info = find_in_chain<CreateInfo>(info->pNext, type);
  auto* link = info->u.pLayerInfo;
  info->u.pLayerInfo = link->pNext;
  return link;
}

void get_basic_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  below<PFN_vkGetPhysicalDeviceProperties>("vkGetPhysicalDeviceProperties")(device, properties);
  if (profile().discrete) properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
  below<PFN_vkGetPhysicalDeviceProperties2>("vkGetPhysicalDeviceProperties2")(device, all);
  VkPhysicalDeviceLimits& limits = all->properties.limits;
  limits.maxComputeWorkGroupInvocations = std::min(limits.maxComputeWorkGroupInvocations, profile().invocations);
  limits.maxComputeSharedMemorySize = std::min(limits.maxComputeSharedMemorySize, profile().shared_bytes);
  auto* more = find_in_chain<VkPhysicalDeviceVulkan11Properties>(
      all->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
  if (more == nullptr) return;
  more->maxMemoryAllocationSize = std::min(more->maxMemoryAllocationSize, profile().largest_allocation);
  if (!profile().subgroups) more->subgroupSupportedOperations = VK_SUBGROUP_FEATURE_BASIC_BIT;
}

void get_features(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* all) {
  below<PFN_vkGetPhysicalDeviceFeatures2>("vkGetPhysicalDeviceFeatures2")(device, all);
  auto mask = [](VkBool32& feature, bool kept) { feature = kept ? feature : VK_FALSE; };
  mask(all->features.shaderFloat64, profile().float64);
  mask(all->features.shaderInt64, profile().int64);
  if (auto* more = find_in_chain<VkPhysicalDeviceVulkan11Features>(
          all->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES))
    mask(more->storageBuffer16BitAccess, profile().narrow_storage);
  if (auto* more = find_in_chain<VkPhysicalDeviceVulkan12Features>(
          all->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES)) {
    mask(more->storageBuffer8BitAccess, profile().narrow_storage);
    mask(more->bufferDeviceAddress, profile().addresses);
  }
}

VkResult list_extensions(VkPhysicalDevice device, const char* layer, uint32_t* count,
                         VkExtensionProperties* extensions) {
  const auto query = below<PFN_vkEnumerateDeviceExtensionProperties>("vkEnumerateDeviceExtensionProperties");
  const VkResult result = query(device, layer, count, extensions);
  if (!profile().portability_subset || layer != nullptr || result != VK_SUCCESS) return result;
  if (extensions != nullptr)
    std::memcpy((extensions[*count] = {.specVersion = 1}).extensionName, kSubset.data(), kSubset.size());
  ++*count;
  return result;
}

VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator,
                         VkInstance* instance) {
  next_instance_function =
      take_link<VkLayerInstanceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO)
          ->pfnNextGetInstanceProcAddr;
  const VkResult result = reinterpret_cast<PFN_vkCreateInstance>(next_instance_function(nullptr, "vkCreateInstance"))(
      info, allocator, instance);
  if (result != VK_SUCCESS) return result;
  the_instance = *instance;
  for (const char* name : {"vkGetPhysicalDeviceProperties", "vkGetPhysicalDeviceProperties2",
                           "vkGetPhysicalDeviceFeatures2", "vkEnumerateDeviceExtensionProperties"})
    instance_functions[name] = next_instance_function(the_instance, name);
  return result;
}

// A device of the portability subset refuses a program that does not turn the extension on.
VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkDevice* device) {
  if (const VkResult failure = injected("vkCreateDevice"); failure != VK_SUCCESS) return failure;
  const auto* link = take_link<VkLayerDeviceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
  next_device_function = link->pfnNextGetDeviceProcAddr;
  std::vector<const char*> names(info->ppEnabledExtensionNames,
                                 info->ppEnabledExtensionNames + info->enabledExtensionCount);
  if ((std::erase_if(names, [](const char* name) { return name == kSubset; }) > 0) != profile().portability_subset)
    return VK_ERROR_EXTENSION_NOT_PRESENT;
  VkDeviceCreateInfo plain = *info;
  plain.enabledExtensionCount = names.size();
  plain.ppEnabledExtensionNames = names.data();
  const VkResult result = reinterpret_cast<PFN_vkCreateDevice>(
      link->pfnNextGetInstanceProcAddr(the_instance, "vkCreateDevice"))(physical, &plain, allocator, device);
  the_device = *device;
  return result;
}

VkResult get_cache_data(VkDevice device, VkPipelineCache cache, size_t* size, void* data) {
  const VkResult result = reinterpret_cast<PFN_vkGetPipelineCacheData>(
      next_device_function(device, "vkGetPipelineCacheData"))(device, cache, size, data);
  if (const std::string_view bytes = setting("TEST_VULKAN_CODE_BYTES"); !bytes.empty())
    *size = std::stoul(std::string(bytes));
  return result;
}

VkResult create_cache(VkDevice device, const VkPipelineCacheCreateInfo* info, const VkAllocationCallbacks* allocator,
                      VkPipelineCache* cache) {
  VkPipelineCacheCreateInfo plain = *info;
  if (!setting("TEST_VULKAN_CODE_BYTES").empty() && info->initialDataSize > 0) {
    std::puts(("a pipeline cache of " + std::to_string(info->initialDataSize) + " bytes").c_str());
    plain.initialDataSize = 0;
  }
  return reinterpret_cast<PFN_vkCreatePipelineCache>(next_device_function(device, "vkCreatePipelineCache"))(
      device, &plain, allocator, cache);
}

// Has each product of cooperative matrices add nothing to its sums.
VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* info, const VkAllocationCallbacks* allocator,
                       VkShaderModule* module) {
  constexpr uint32_t kMultiplyAdd = 4459;
  constexpr uint32_t kCopyObject = 83;
  std::vector<uint32_t> words(info->pCode, info->pCode + info->codeSize / 4);
  for (auto next = words.begin() + 5; next != words.end(); next += *next >> 16U) {
    if ((*next & 0xFFFFU) != kMultiplyAdd || setting("TEST_VULKAN_WRONG_MATRICES").empty()) continue;
    const uint32_t length = *next >> 16U;
    std::tie(next[0], next[3]) = std::pair(4U << 16U | kCopyObject, next[5]);
    next = words.erase(next + 4, next + length) - 4;
  }
  VkShaderModuleCreateInfo changed = *info;
  std::tie(changed.pCode, changed.codeSize) = std::pair(words.data(), words.size() * 4);
  return reinterpret_cast<PFN_vkCreateShaderModule>(next_device_function(device, "vkCreateShaderModule"))(
      device, &changed, allocator, module);
}

template <const char* kName, typename... Arguments>
VkResult fallible(Arguments... arguments) {
  if (const VkResult failure = injected(kName); failure != VK_SUCCESS) return failure;
  return reinterpret_cast<VkResult (*)(Arguments...)>(next_device_function(the_device, kName))(arguments...);
}

template <const char* kName, typename... Arguments>
std::pair<std::string_view, PFN_vkVoidFunction> may_fail(VkResult (* /*type*/)(Arguments...)) {
  return {kName, reinterpret_cast<PFN_vkVoidFunction>(&fallible<kName, Arguments...>)};
}

constexpr char kAllocate[] = "vkAllocateMemory";
constexpr char kCompile[] = "vkCreateComputePipelines";
constexpr char kSubmit[] = "vkQueueSubmit";
constexpr char kWait[] = "vkWaitSemaphores";

PFN_vkVoidFunction device_function(VkDevice device, const char* name) {
  static const std::map<std::string_view, PFN_vkVoidFunction> kOwn = {
      {"vkGetDeviceProcAddr", reinterpret_cast<PFN_vkVoidFunction>(device_function)},
      {"vkGetPipelineCacheData", reinterpret_cast<PFN_vkVoidFunction>(get_cache_data)},
      {"vkCreatePipelineCache", reinterpret_cast<PFN_vkVoidFunction>(create_cache)},
      {"vkCreateShaderModule", reinterpret_cast<PFN_vkVoidFunction>(create_shader)},
      may_fail<kAllocate>(PFN_vkAllocateMemory()),
      may_fail<kCompile>(PFN_vkCreateComputePipelines()),
      may_fail<kSubmit>(PFN_vkQueueSubmit()),
      may_fail<kWait>(PFN_vkWaitSemaphores())};
  return kOwn.contains(name) ? kOwn.at(name) : next_device_function(device, name);
}

PFN_vkVoidFunction instance_function(VkInstance instance, const char* name) {
  auto plain = [](auto* function) { return reinterpret_cast<PFN_vkVoidFunction>(function); };
  static const std::map<std::string_view, PFN_vkVoidFunction> kOwn = {
      {"vkGetInstanceProcAddr", plain(instance_function)},
      {"vkCreateInstance", plain(create_instance)},
      {"vkCreateDevice", plain(create_device)},
      {"vkGetPhysicalDeviceProperties", plain(get_basic_properties)},
      {"vkGetPhysicalDeviceProperties2", plain(get_properties)},
      {"vkGetPhysicalDeviceFeatures2", plain(get_features)},
      {"vkEnumerateDeviceExtensionProperties", plain(list_extensions)}};
  return kOwn.contains(name) ? kOwn.at(name) : next_instance_function(instance, name);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the loader's name for it.
extern "C" __attribute__((visibility("default"))) VkResult
vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface* pVersionStruct) {
  pVersionStruct->loaderLayerInterfaceVersion = 2;
  pVersionStruct->pfnGetInstanceProcAddr = instance_function;
  pVersionStruct->pfnGetDeviceProcAddr = device_function;
  pVersionStruct->pfnGetPhysicalDeviceProcAddr = nullptr;
  return VK_SUCCESS;
}
