// Shaders as the driver has compiled them.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "abi/program.h"
#include "runtime/vulkan/api.h"

namespace canter::vulkan {

using Pipeline = std::shared_ptr<VkPipeline_T>;

// Equal shaders share a pipeline, and the driver's own cache is kept in the disk cache. Any thread may call it.
class Pipelines {
 public:
  Pipelines(const PhysicalDevice& physical, VkDevice device);

  VkPipelineLayout layout() const { return layout_; }
  Pipeline get(const MachineCode& code);
  void save();

 private:
  static constexpr size_t kKept = 512;  // Unused ones are dropped when there come to be more.

  Pipeline create(const MachineCode& code) const;

  const PhysicalDevice& physical_;
  VkDevice device_;
  std::string key_;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  VkPipelineCache cache_ = VK_NULL_HANDLE;
  std::mutex mutex_;
  std::map<std::string, Pipeline> known_;  // By a hash of the code.
  size_t limit_ = kKept;
  bool changed_ = false;
};

}  // namespace canter::vulkan
