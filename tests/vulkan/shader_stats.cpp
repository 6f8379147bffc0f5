// Has Vulkan device 0 compile SPIR-V files, and prints a line for each: its path, and then the driver's statistics as
// NAME=VALUE, with tabs between.
#include <fmt/core.h>

#include <span>

#include "runtime/vulkan/logical_device.h"
#include "support/file.h"

namespace canter::vulkan {
namespace {

void print_statistics(VkDevice device, VkPipeline pipeline) {
  const VkPipelineExecutableInfoKHR shader{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                           .pipeline = pipeline};
  uint32_t count = 0;
  vkGetPipelineExecutableStatisticsKHR(device, &shader, &count, nullptr);
  std::vector<VkPipelineExecutableStatisticKHR> all(count, {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR});
  check(vkGetPipelineExecutableStatisticsKHR(device, &shader, &count, all.data()), "reading the statistics");
  for (const VkPipelineExecutableStatisticKHR& statistic : all)
    fmt::print("\t{}={}", statistic.name, statistic.value.u64);
}

void compile_all(std::span<char*> paths) {
  const PhysicalDevice& physical = physical_devices().at(0);
  VkDevice device = create_device(physical, /*has_statistics=*/true);
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(PushConstants)};
  const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .pushConstantRangeCount = 1,
                                          .pPushConstantRanges = &range};
  PipelineOptions options{.flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR};
  check(vkCreatePipelineLayout(device, &layout, nullptr, &options.layout), "vkCreatePipelineLayout");
  fmt::print(stderr, "{} ({}): {}\n", physical.adapter.name, physical.adapter.features.family,
             to_string(physical.adapter.features));

  for (const char* path : paths) {
    const std::string contents = read_file(path);
    const auto bytes = std::as_bytes(std::span(contents));
    VkPipeline pipeline = create_pipeline(physical, device, {path, {bytes.begin(), bytes.end()}}, options);
    fmt::print("{}", path);
    print_statistics(device, pipeline);
    fmt::print("\n");
    vkDestroyPipeline(device, pipeline, nullptr);
  }
}

}  // namespace
}  // namespace canter::vulkan

int main(int count, char** words) try {
  canter::vulkan::compile_all({words + 1, words + count});
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
