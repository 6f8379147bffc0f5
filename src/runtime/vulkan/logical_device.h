// Opens a device with all that the compiler may use turned on, and has its driver compile shaders.
#pragma once

#include "abi/program.h"
#include "runtime/vulkan/api.h"

namespace canter::vulkan {

// With `has_statistics`, the driver can be asked about the code of pipelines that are made with the flag for it.
VkDevice create_device(const PhysicalDevice& physical, bool has_statistics = false);

struct PipelineOptions {
  VkPipelineLayout layout = VK_NULL_HANDLE;
  VkPipelineCache cache = VK_NULL_HANDLE;
  VkPipelineCreateFlags flags = 0;
};

// The shader gets all of the device's float controls, and the subgroups that it asks for.
VkPipeline create_pipeline(const PhysicalDevice& physical, VkDevice device, const MachineCode& code,
                           const PipelineOptions& options);

}  // namespace canter::vulkan
