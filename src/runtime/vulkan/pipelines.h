// Shaders as the driver has compiled them.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "abi/program.h"
#include "runtime/vulkan/api.h"

namespace canter::vulkan {

using Pipeline = std::shared_ptr<VkPipeline_T>;

// Equal shaders share a pipeline, and what the driver makes of each is an entry of the disk cache. Any thread may call
// it.
class Pipelines {
 public:
  Pipelines(const PhysicalDevice& physical, VkDevice device);

  VkPipelineLayout layout() const { return layout_; }
  Pipeline get(const MachineCode& code);

 private:
  static constexpr size_t kKept = 512;  // Unused ones are dropped when there come to be more.

  Pipeline create(const MachineCode& code, VkPipelineCache cache) const;
  Pipeline create_through_disk_cache(const MachineCode& code, const std::string& key) const;

  const PhysicalDevice& physical_;
  VkDevice device_;
  std::string driver_key_;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  std::mutex mutex_;
  std::map<std::string, Pipeline> known_;  // By their keys in the disk cache.
  size_t limit_ = kKept;
};

}  // namespace canter::vulkan
