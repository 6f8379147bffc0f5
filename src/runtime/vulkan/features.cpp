#include "runtime/vulkan/features.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <spirv/unified1/spirv.hpp>

#include "runtime/vulkan/extensions.h"
#include "support/settings.h"

namespace canter::vulkan {
namespace {

// PCI's numbers.
constexpr uint32_t kAmd = 0x1002;
constexpr uint32_t kApple = 0x106B;
constexpr uint32_t kNvidia = 0x10DE;
constexpr uint32_t kIntel = 0x8086;

// Everything that the driver reports. What belongs to an extension that it lacks stays zero.
struct Report {
  Report(VkPhysicalDevice device, const std::vector<VkExtensionProperties>& extensions) {
    const auto ask = [&](const char* extension, auto& head, auto& link) {
      if (has_extension(extensions, extension)) chain(head, link);
    };
    chain(properties, properties11);
    chain(properties, properties12);
    ask(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, properties, subgroup_sizes);
    ask(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, properties, dot_speeds);
    ask(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME, properties, nvidia_cores);
    ask(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME, properties, amd_cores);
    vkGetPhysicalDeviceProperties2(device, &properties);

    chain(features, features11);
    chain(features, features12);
    ask(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, features, subgroup_control);
    ask(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, features, dots);
    ask(kMatrixExtension, features, matrices);
    ask(kBFloat16Extension, features, bfloat16);
    vkGetPhysicalDeviceFeatures2(device, &features);

    if (matrices.matrices == VK_FALSE) return;
    const auto list = reinterpret_cast<GetMatrixProperties>(
        vkGetInstanceProcAddr(instance(), "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
    if (list != nullptr) matrix_shapes = enumerate<MatrixProperties>([&](auto... out) { list(device, out...); });
  }

  uint32_t vendor() const { return properties.properties.vendorID; }
  bool can_choose_subgroup_size() const {
    return subgroup_control.subgroupSizeControl != VK_FALSE &&
           (subgroup_sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  }
  bool has_subgroup_ops(VkSubgroupFeatureFlags ops) const {
    return (properties11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
           (properties11.subgroupSupportedOperations & ops) == ops;
  }

  // NOLINTBEGIN(bugprone-invalid-enum-default-initialization): the driver fills them in.
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties properties11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties properties12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  // NOLINTEND(bugprone-invalid-enum-default-initialization)
  VkPhysicalDeviceSubgroupSizeControlProperties subgroup_sizes{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceShaderIntegerDotProductProperties dot_speeds{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia_cores{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd_cores{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};

  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features features11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features features12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroup_control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dots{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  MatrixFeatures matrices;
  BFloat16Features bfloat16;
  std::vector<MatrixProperties> matrix_shapes;
};

// A control for f16, f32 and f64, as far as the driver has it and lets the widths differ.
void add_float_control(std::vector<FloatControl>& controls, spv::Capability capability, spv::ExecutionMode mode,
                       std::array<VkBool32, 3> has, VkShaderFloatControlsIndependence independence) {
  if (independence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL) has[0] = has[2] = has[0] & has[2];
  if (independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE) has.fill(has[0] & has[1]);
  for (uint32_t i = 0; i < has.size(); ++i) {
    if (has[i] != VK_FALSE) controls.push_back({capability, mode, 16U << i});
  }
}

std::vector<FloatControl> float_controls_of(const VkPhysicalDeviceVulkan12Properties& it) {
  std::vector<FloatControl> controls;
  add_float_control(controls, spv::CapabilitySignedZeroInfNanPreserve, spv::ExecutionModeSignedZeroInfNanPreserve,
                    {it.shaderSignedZeroInfNanPreserveFloat16, it.shaderSignedZeroInfNanPreserveFloat32,
                     it.shaderSignedZeroInfNanPreserveFloat64},
                    VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL);
  add_float_control(controls, spv::CapabilityDenormPreserve, spv::ExecutionModeDenormPreserve,
                    {it.shaderDenormPreserveFloat16, it.shaderDenormPreserveFloat32, it.shaderDenormPreserveFloat64},
                    it.denormBehaviorIndependence);
  add_float_control(controls, spv::CapabilityRoundingModeRTE, spv::ExecutionModeRoundingModeRTE,
                    {it.shaderRoundingModeRTEFloat16, it.shaderRoundingModeRTEFloat32, it.shaderRoundingModeRTEFloat64},
                    it.roundingModeIndependence);
  return controls;
}

// 32 where there is a choice. On Intel's GPUs a wider subgroup leaves each invocation fewer registers, so Xe2 takes its
// least, and earlier ones leave the choice for each shader to their compiler.
int64_t fixed_subgroup_size(const Report& report) {
  const VkPhysicalDeviceSubgroupSizeControlProperties& sizes = report.subgroup_sizes;
  if (report.subgroup_control.computeFullSubgroups == VK_FALSE ||
      !report.has_subgroup_ops(VK_SUBGROUP_FEATURE_SHUFFLE_BIT) || sizes.minSubgroupSize > 64)
    return 0;
  if (report.vendor() == kIntel && sizes.minSubgroupSize < 16) return 0;
  if (!report.can_choose_subgroup_size())
    return sizes.minSubgroupSize == sizes.maxSubgroupSize ? sizes.minSubgroupSize : 0;
  return std::clamp(report.vendor() == kIntel ? 16U : 32U, sizes.minSubgroupSize, sizes.maxSubgroupSize);
}

// A shader that asks for a size of subgroup may have only so many of them.
void limit_subgroups(const Report& report, GpuFeatures& features) {
  const int64_t most = features.subgroup_size * report.subgroup_sizes.maxComputeWorkgroupSubgroups;
  if (most >= GpuFeatures::portable().invocations) {
    features.invocations = std::min(features.invocations, most);
  } else {
    features.subgroup_size = 0;
  }
}

// The largest shape for these types that the schedules' tiles are multiples of.
MatrixShape best_shape(const Report& report, ComponentType operands, ComponentType sums) {
  const auto suits = [](uint32_t size, uint32_t most) {
    return std::has_single_bit(size) && size >= 8 && size <= most;
  };
  MatrixShape best;
  for (const MatrixProperties& it : report.matrix_shapes) {
    const bool has_types = it.lhs == operands && it.rhs == operands && it.accumulator == sums && it.result == sums;
    if (!has_types || it.scope != kSubgroupScope || it.saturates != VK_FALSE) continue;
    const bool is_larger = int64_t{it.m} * it.n * it.k > best.m * best.n * best.k;
    if (is_larger && suits(it.m, 16) && suits(it.n, 16) && suits(it.k, 32)) best = {it.m, it.n, it.k};
  }
  return best;
}

// Drivers do not name their architectures, so these are told apart by what only the later ones can do.
std::string family_of(const Report& report) {
  const bool has_fast_dots = report.dot_speeds.integerDotProduct4x8BitPackedSignedAccelerated != VK_FALSE;
  const bool has_mixed_dots = report.dot_speeds.integerDotProduct4x8BitPackedMixedSignednessAccelerated != VK_FALSE;
  if (report.properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE) return "software";
  switch (report.vendor()) {
    case kNvidia: return "nvidia";
    case kApple: return "apple";
    case kAmd:
      if (report.subgroup_sizes.minSubgroupSize != 32 || !has_fast_dots) return "";
      if (!has_mixed_dots) return "rdna2";
      return best_shape(report, ComponentType::BF16, ComponentType::F32) ? "rdna4" : "rdna3";
    case kIntel:
      if (report.subgroup_sizes.minSubgroupSize == 16) return "xe2";
      if (!has_fast_dots) return "";
      return report.properties.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? "arc" : "xe";
    default: return "";
  }
}

void read_matrices(const Report& report, GpuFeatures& features) {
  // AMD's own drivers offer matrices on GPUs that have no units for them, and those of Intel's before Xe2 are no
  // faster.
  const bool are_slow = (report.vendor() == kAmd && features.family != "rdna3" && features.family != "rdna4") ||
                        (report.vendor() == kIntel && features.family != "xe2");
  const bool has_all_they_need = report.features12.vulkanMemoryModelDeviceScope != VK_FALSE &&
                                 features.subgroup_size != 0 && features.int64 && features.storage8 &&
                                 features.storage16;
  if (are_slow || !has_all_they_need || flag_setting("CANTER_VULKAN_NO_MATRICES")) return;
  if (report.features12.shaderFloat16 != VK_FALSE)
    features.f16_matrices = best_shape(report, ComponentType::F16, ComponentType::F32);
  if (report.bfloat16.matrices != VK_FALSE)
    features.bf16_matrices = best_shape(report, ComponentType::BF16, ComponentType::F32);
  if (report.features12.shaderInt8 != VK_FALSE)
    features.i8_matrices = best_shape(report, ComponentType::I8, ComponentType::I32);
}

}  // namespace

std::string read_features(PhysicalDevice& device, const std::vector<VkExtensionProperties>& extensions) {
  if (device.properties.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
  const Report report(device.handle, extensions);
  device.largest_allocation = report.properties11.maxMemoryAllocationSize;
  device.float_controls = float_controls_of(report.properties12);
  device.can_choose_subgroup_size = report.can_choose_subgroup_size();
  device.adapter.driver = fmt::format("{} {}", report.properties12.driverName, report.properties12.driverInfo);

  const auto controls = [&](spv::ExecutionMode mode, uint32_t bits) {
    return std::ranges::any_of(device.float_controls,
                               [&](const FloatControl& it) { return it.execution_mode == mode && it.bits == bits; });
  };
  const VkPhysicalDeviceLimits& limits = report.properties.properties.limits;
  const std::string family = family_of(report);
  const bool is_software = family == "software";
  const bool has_fast_dots = report.dot_speeds.integerDotProduct4x8BitPackedSignedAccelerated != VK_FALSE;
  device.adapter.features = {
      .float64 = report.features.features.shaderFloat64 != VK_FALSE,
      .int64 = report.features.features.shaderInt64 != VK_FALSE,
      .storage8 = report.features12.storageBuffer8BitAccess != VK_FALSE,
      .storage16 = report.features11.storageBuffer16BitAccess != VK_FALSE,
      .subgroups = report.has_subgroup_ops(VK_SUBGROUP_FEATURE_ARITHMETIC_BIT),
      .specials32 = controls(spv::ExecutionModeSignedZeroInfNanPreserve, 32),
      .specials64 = controls(spv::ExecutionModeSignedZeroInfNanPreserve, 64),
      .subnormals32 = controls(spv::ExecutionModeDenormPreserve, 32),
      .subnormals64 = controls(spv::ExecutionModeDenormPreserve, 64),
      .float16 = report.features12.shaderFloat16 != VK_FALSE && controls(spv::ExecutionModeDenormPreserve, 16) &&
                 controls(spv::ExecutionModeRoundingModeRTE, 16) &&
                 controls(spv::ExecutionModeSignedZeroInfNanPreserve, 16),
      .int8_dots = report.dots.shaderIntegerDotProduct != VK_FALSE && (has_fast_dots || is_software),
      .invocations = std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
      .shared_bytes = limits.maxComputeSharedMemorySize,
      // Lavapipe ends a shader's loops after this many trips in all, and says nothing.
      .loop_trips = is_software ? 65535 : GpuFeatures::kAnyTrips,
      .subgroup_size = fixed_subgroup_size(report),
      .family = family,
      .cores = std::max(report.nvidia_cores.shaderSMCount, report.amd_cores.activeComputeUnitCount)};
  if (device.can_choose_subgroup_size) limit_subgroups(report, device.adapter.features);
  read_matrices(report, device.adapter.features);

  if (report.features12.bufferDeviceAddress == VK_FALSE) return "bufferDeviceAddress";
  return report.features12.timelineSemaphore == VK_FALSE ? "timelineSemaphore" : "";
}

}  // namespace canter::vulkan
