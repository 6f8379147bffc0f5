#include "runtime/vulkan/logical_device.h"

#include <fmt/core.h>

#include <cstring>
#include <span>
#include <spirv/unified1/spirv.hpp>

#include "runtime/vulkan/extensions.h"
#include "support/error.h"

namespace canter::vulkan {
namespace {

constexpr size_t kHeaderWords = 5;

VkBool32 flag(bool value) { return value ? VK_TRUE : VK_FALSE; }

struct PreparedShader {
  std::vector<uint32_t> words;
  bool fixes_subgroups = false;
};

// A file does not know its device, so float controls are added here. Any that the shader has already are replaced.
PreparedShader prepare(const MachineCode& code, const std::vector<FloatControl>& controls) {
  std::vector<uint32_t> source(code.image.size() / 4);
  std::memcpy(source.data(), code.image.data(), source.size() * 4);
  if (source.size() < kHeaderWords) fail(ErrorKind::Invalid, "the shader {} is not SPIR-V", code.name);

  PreparedShader shader{{source.begin(), source.begin() + kHeaderWords}};
  const auto append = [&](spv::Op op, std::initializer_list<uint32_t> operands) {
    shader.words.push_back(static_cast<uint32_t>(operands.size() + 1) << spv::WordCountShift | op);
    shader.words.insert(shader.words.end(), operands);
  };
  for (const FloatControl& control : controls) append(spv::OpCapability, {control.capability});

  for (std::span rest = std::span(source).subspan(kHeaderWords); !rest.empty();) {
    const size_t length = rest[0] >> spv::WordCountShift;
    if (length == 0 || length > rest.size()) fail(ErrorKind::Invalid, "the shader {} is not SPIR-V", code.name);
    const std::span instruction = rest.first(length);
    rest = rest.subspan(length);

    const uint32_t op = instruction[0] & spv::OpCodeMask;
    const bool is_mode = op == spv::OpExecutionMode && length > 2;
    if (is_mode && instruction[2] != spv::ExecutionModeLocalSize) continue;
    shader.words.insert(shader.words.end(), instruction.begin(), instruction.end());
    for (const FloatControl& control : is_mode ? std::span(controls) : std::span<const FloatControl>())
      append(spv::OpExecutionMode, {instruction[1], control.execution_mode, control.bits});
    const std::string_view text(reinterpret_cast<const char*>(instruction.data() + 1), (length - 1) * 4);
    shader.fixes_subgroups |= op == spv::OpSourceExtension && text.starts_with(kFixedSubgroups);
  }
  return shader;
}

}  // namespace

VkDevice create_device(const PhysicalDevice& physical, bool has_statistics) {
  const GpuFeatures& offered = physical.adapter.features;
  const VkPhysicalDeviceFeatures features{.shaderFloat64 = flag(offered.float64), .shaderInt64 = flag(offered.int64)};
  VkPhysicalDeviceVulkan11Features features11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                              .storageBuffer16BitAccess = flag(offered.storage16)};
  VkPhysicalDeviceVulkan12Features features12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                              .storageBuffer8BitAccess = flag(offered.storage8),
                                              .shaderFloat16 = flag(offered.float16 || offered.f16_matrices),
                                              .shaderInt8 = flag(static_cast<bool>(offered.i8_matrices)),
                                              .timelineSemaphore = VK_TRUE,
                                              .bufferDeviceAddress = VK_TRUE,
                                              .vulkanMemoryModel = flag(offered.has_matrices()),
                                              .vulkanMemoryModelDeviceScope = flag(offered.has_matrices())};
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
      .subgroupSizeControl = flag(physical.can_choose_subgroup_size),
      .computeFullSubgroups = VK_TRUE};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dots{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES,
      .shaderIntegerDotProduct = VK_TRUE};
  MatrixFeatures matrices{.matrices = VK_TRUE};
  BFloat16Features bfloat16{.type = VK_TRUE, .matrices = VK_TRUE};
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
      .pipelineExecutableInfo = VK_TRUE};

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, physical.queue_family, 1, &priority};
  VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                          .queueCreateInfoCount = 1,
                          .pQueueCreateInfos = &queue,
                          .pEnabledFeatures = &features};
  chain(info, features11);
  chain(info, features12);
  std::vector<const char*> extensions;
  const auto turn_on = [&](const char* extension, auto& its_features) {
    extensions.push_back(extension);
    chain(info, its_features);
  };
  if (physical.is_portability_subset) extensions.push_back("VK_KHR_portability_subset");
  if (offered.subgroup_size != 0) turn_on(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, subgroups);
  if (offered.int8_dots) turn_on(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, dots);
  if (offered.has_matrices()) turn_on(kMatrixExtension, matrices);
  if (offered.bf16_matrices) turn_on(kBFloat16Extension, bfloat16);
  if (has_statistics) turn_on(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME, statistics);
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();

  VkDevice device = nullptr;
  check(vkCreateDevice(physical.handle, &info, nullptr, &device), "vkCreateDevice");
  return device;
}

VkPipeline create_pipeline(const PhysicalDevice& physical, VkDevice device, const MachineCode& code,
                           const PipelineOptions& options) {
  const PreparedShader shader = prepare(code, physical.float_controls);
  VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                   .flags = options.flags,
                                   .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                             .pName = "main"},
                                   .layout = options.layout};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<uint32_t>(physical.adapter.features.subgroup_size)};
  if (shader.fixes_subgroups) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    if (physical.can_choose_subgroup_size) chain(info.stage, subgroups);
  }

  const VkShaderModuleCreateInfo source{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                        shader.words.size() * 4, shader.words.data()};
  check(vkCreateShaderModule(device, &source, nullptr, &info.stage.module), "vkCreateShaderModule for " + code.name);
  VkPipeline pipeline = VK_NULL_HANDLE;
  const VkResult result = vkCreateComputePipelines(device, options.cache, 1, &info, nullptr, &pipeline);
  vkDestroyShaderModule(device, info.stage.module, nullptr);
  check(result, fmt::format("the driver rejected the shader {}: vkCreateComputePipelines", code.name));
  return pipeline;
}

}  // namespace canter::vulkan
