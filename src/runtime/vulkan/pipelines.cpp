#include "runtime/vulkan/pipelines.h"

#include <utility>

#include "abi/program_cache.h"
#include "runtime/vulkan/logical_device.h"

namespace canter::vulkan {

Pipelines::Pipelines(const PhysicalDevice& physical, VkDevice device)
    : physical_(physical),
      device_(device),
      driver_key_(
          ProgramCache::key({"pipelines",
                             physical.adapter.name,
                             physical.adapter.driver,
                             {reinterpret_cast<const char*>(physical.properties.pipelineCacheUUID), VK_UUID_SIZE}})) {
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(PushConstants)};
  const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .pushConstantRangeCount = 1,
                                          .pPushConstantRanges = &range};
  check(vkCreatePipelineLayout(device, &layout, nullptr, &layout_), "vkCreatePipelineLayout");
}

Pipeline Pipelines::create(const MachineCode& code, VkPipelineCache cache) const {
  VkPipeline pipeline = create_pipeline(physical_, device_, code, {layout_, cache});
  return {pipeline, [device = device_](VkPipeline old) { vkDestroyPipeline(device, old, nullptr); }};
}

Pipeline Pipelines::create_through_disk_cache(const MachineCode& code, const std::string& key) const {
  const ProgramCache disk = ProgramCache::from_environment();
  if (disk.capacity() == 0) return create(code, VK_NULL_HANDLE);
  const std::string saved = disk.find(key).value_or(Program()).annex;
  const VkPipelineCacheCreateInfo info{VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, nullptr, 0, saved.size(),
                                       saved.data()};
  VkPipelineCache cache = VK_NULL_HANDLE;
  check(vkCreatePipelineCache(device_, &info, nullptr, &cache), "vkCreatePipelineCache");
  const std::shared_ptr<VkPipelineCache_T> cache_owner(
      cache, [this](VkPipelineCache old) { vkDestroyPipelineCache(device_, old, nullptr); });
  Pipeline pipeline = create(code, cache);

  size_t size = 0;
  const bool has_code = vkGetPipelineCacheData(device_, cache, &size, nullptr) == VK_SUCCESS &&
                        size > sizeof(VkPipelineCacheHeaderVersionOne);
  if (!has_code || size == saved.size()) return pipeline;
  Program entry{.name = code.name, .annex = std::string(size, '\0')};
  if (vkGetPipelineCacheData(device_, cache, &size, entry.annex.data()) != VK_SUCCESS) return pipeline;
  entry.annex.resize(size);
  disk.store(key, entry);
  return pipeline;
}

Pipeline Pipelines::get(const MachineCode& code) {
  const std::string key =
      ProgramCache::key({driver_key_, {reinterpret_cast<const char*>(code.image.data()), code.image.size()}});
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
  }
  Pipeline pipeline = create_through_disk_cache(code, key);
  const std::lock_guard lock(mutex_);
  if (known_.size() >= limit_) {
    std::erase_if(known_, [](const auto& entry) { return entry.second.use_count() == 1; });
    limit_ = known_.size() + kKept;
  }
  return known_[key] = std::move(pipeline);
}

}  // namespace canter::vulkan
