#define VOLK_IMPLEMENTATION
#include "runtime/vulkan/api.h"

#include <algorithm>
#include <array>

#include "support/error.h"
#include "support/os/library.h"
#include "support/os/system.h"

namespace canter::vulkan {
namespace {

// How each system comes by Vulkan.
struct Installation {
  std::string_view system;
  std::array<const char*, 6> loaders;  // In the order in which they are tried. MoltenVK can stand in for one.
  std::string_view get_loader;
  std::string_view get_driver;
};

constexpr std::string_view kGetMoltenVk =
    "run `brew install molten-vk`, or install LunarG's Vulkan SDK, which has MoltenVK and KosmicKrisp";
constexpr std::string_view kGetWindowsDriver = "install the driver from your GPU's maker, or use the CPU device";

constexpr Installation kInstallations[] = {
    {os::kLinux,
     {"libvulkan.so.1", "libvulkan.so"},
     "install it (Debian's libvulkan1) and your GPU's driver, or use the CPU device",
     "install your GPU's Vulkan driver, such as Debian's mesa-vulkan-drivers, or use the CPU device"},
    {os::kMacOs,
     {"libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
      "libMoltenVK.dylib", "/usr/local/lib/libMoltenVK.dylib", "/opt/homebrew/lib/libMoltenVK.dylib"},
     kGetMoltenVk,
     kGetMoltenVk},
    {os::kWindows, {"vulkan-1.dll"}, kGetWindowsDriver, kGetWindowsDriver},
};
constexpr Installation kInstallation = *std::ranges::find(kInstallations, os::kSystem, &Installation::system);

constexpr std::string_view kUpdateDriver = "update the driver, or use the CPU device";
constexpr std::string_view kUseLess =
    "use smaller arrays or quantised weights, or close other programs that use the GPU";

struct Advice {
  VkResult result;
  std::string_view name;
  ErrorKind kind = ErrorKind::Unsupported;
  std::string_view text = kUpdateDriver;
};

constexpr Advice kAdvice[] = {
    {VK_ERROR_OUT_OF_HOST_MEMORY, "VK_ERROR_OUT_OF_HOST_MEMORY", ErrorKind::Exhausted,
     "free some of the host's memory"},
    {VK_ERROR_OUT_OF_DEVICE_MEMORY, "VK_ERROR_OUT_OF_DEVICE_MEMORY", ErrorKind::Exhausted, kUseLess},
    {VK_ERROR_TOO_MANY_OBJECTS, "VK_ERROR_TOO_MANY_OBJECTS", ErrorKind::Exhausted, kUseLess},
    {VK_ERROR_MEMORY_MAP_FAILED, "VK_ERROR_MEMORY_MAP_FAILED", ErrorKind::Exhausted, kUseLess},
    {VK_ERROR_DEVICE_LOST, "VK_ERROR_DEVICE_LOST", ErrorKind::Unsupported,
     "the GPU was reset or removed, and its arrays are gone. Restart the process to use it again; the CPU device still "
     "works"},
    {VK_ERROR_INCOMPATIBLE_DRIVER, "VK_ERROR_INCOMPATIBLE_DRIVER", ErrorKind::Unsupported, kInstallation.get_driver},
    {VK_ERROR_INITIALIZATION_FAILED, "VK_ERROR_INITIALIZATION_FAILED", ErrorKind::Unsupported,
     "run vulkaninfo to check the driver, or use the CPU device"},
    {VK_ERROR_LAYER_NOT_PRESENT, "VK_ERROR_LAYER_NOT_PRESENT", ErrorKind::Unsupported, "unset VK_INSTANCE_LAYERS"},
    {VK_ERROR_EXTENSION_NOT_PRESENT, "VK_ERROR_EXTENSION_NOT_PRESENT"},
    {VK_ERROR_FEATURE_NOT_PRESENT, "VK_ERROR_FEATURE_NOT_PRESENT"},
    {VK_ERROR_INVALID_SHADER_NV, "VK_ERROR_INVALID_SHADER_NV"},
    {VK_ERROR_VALIDATION_FAILED_EXT, "VK_ERROR_VALIDATION_FAILED_EXT"},
    {VK_ERROR_UNKNOWN, "VK_ERROR_UNKNOWN"},
};

void open_loader() {
  for (const char* name : kInstallation.loaders) {
    void* loader = name != nullptr ? os::open_library(name) : nullptr;
    if (void* entry = loader != nullptr ? os::find_symbol(loader, "vkGetInstanceProcAddr") : nullptr) {
      return volkInitializeCustom(reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry));
    }
  }
  fail(ErrorKind::Unsupported, "the Vulkan loader, {}, cannot be opened (VK_ERROR_INITIALIZATION_FAILED); {}",
       kInstallation.loaders[0], kInstallation.get_loader);
}

VkInstance create_instance() {
  open_loader();
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Canter", .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  // The loader hides MoltenVK's devices unless it is asked for them.
  const char* portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  const auto query = [](auto... out) { vkEnumerateInstanceExtensionProperties(nullptr, out...); };
  if (has_extension(enumerate<VkExtensionProperties>(query), portability)) {
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  VkInstance created = nullptr;
  check(vkCreateInstance(&info, nullptr, &created), "vkCreateInstance");
  volkLoadInstance(created);
  return created;
}

}  // namespace

void check(VkResult result, std::string_view call) {
  if (result >= VK_SUCCESS) return;
  const auto* advice = std::ranges::find(kAdvice, result, &Advice::result);
  if (advice == std::end(kAdvice))
    fail(ErrorKind::Unsupported, "{} gave VkResult {}; {}", call, static_cast<int>(result), kUpdateDriver);
  fail(advice->kind, "{} gave {}; {}", call, advice->name, advice->text);
}

VkInstance instance() {
  static VkInstance only = create_instance();
  return only;
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions, [&](const VkExtensionProperties& each) { return each.extensionName == name; });
}

}  // namespace canter::vulkan
