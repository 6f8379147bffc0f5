#include "runtime/vulkan/pipelines.h"

#include <utility>

#include "abi/program_cache.h"
#include "runtime/vulkan/logical_device.h"

namespace canter::vulkan {

Pipelines::Pipelines(const PhysicalDevice& physical, VkDevice device)
    : physical_(physical),
      device_(device),
      key_(ProgramCache::key({"pipelines",
                              physical.adapter.name,
                              physical.adapter.driver,
                              {reinterpret_cast<const char*>(physical.properties.pipelineCacheUUID), VK_UUID_SIZE}})) {
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(PushConstants)};
  const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .pushConstantRangeCount = 1,
                                          .pPushConstantRanges = &range};
  check(vkCreatePipelineLayout(device, &layout, nullptr, &layout_), "vkCreatePipelineLayout");
  const std::string saved = ProgramCache::from_environment().find(key_).value_or(Program()).annex;
  const VkPipelineCacheCreateInfo cache{VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, nullptr, 0, saved.size(),
                                        saved.data()};
  check(vkCreatePipelineCache(device, &cache, nullptr, &cache_), "vkCreatePipelineCache");
}

Pipeline Pipelines::create(const MachineCode& code) const {
  VkPipeline pipeline = create_pipeline(physical_, device_, code, {layout_, cache_});
  return {pipeline, [device = device_](VkPipeline old) { vkDestroyPipeline(device, old, nullptr); }};
}

Pipeline Pipelines::get(const MachineCode& code) {
  const std::string name = ProgramCache::key({{reinterpret_cast<const char*>(code.image.data()), code.image.size()}});
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = known_.find(name); found != known_.end()) return found->second;
  }
  Pipeline pipeline = create(code);
  const std::lock_guard lock(mutex_);
  if (known_.size() >= limit_) {
    std::erase_if(known_, [](const auto& entry) { return entry.second.use_count() == 1; });
    limit_ = known_.size() + kKept;
  }
  changed_ = true;
  return known_[name] = std::move(pipeline);
}

void Pipelines::save() {
  const std::lock_guard lock(mutex_);
  size_t size = 0;
  if (!std::exchange(changed_, false) || vkGetPipelineCacheData(device_, cache_, &size, nullptr) != VK_SUCCESS) return;
  Program entry{.name = "pipelines", .annex = std::string(size, '\0')};
  if (vkGetPipelineCacheData(device_, cache_, &size, entry.annex.data()) != VK_SUCCESS) return;
  entry.annex.resize(size);
  ProgramCache::from_environment().store(key_, entry);
}

}  // namespace canter::vulkan
