#include "runtime/vulkan/context.h"

#include "support/error.h"

namespace canter::vulkan {
namespace {

VkDevice create_device(const PhysicalDevice& physical) {
  const GpuFeatures& offered = physical.adapter.features;
  auto flag = [](bool value) { return value ? VK_TRUE : VK_FALSE; };
  VkPhysicalDeviceVulkan12Features features12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                              .storageBuffer8BitAccess = flag(offered.storage8),
                                              .timelineSemaphore = VK_TRUE,
                                              .bufferDeviceAddress = VK_TRUE};
  const VkPhysicalDeviceVulkan11Features features11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                                    .pNext = &features12,
                                                    .storageBuffer16BitAccess = flag(offered.storage16)};
  const VkPhysicalDeviceFeatures features{.shaderFloat64 = flag(offered.float64), .shaderInt64 = flag(offered.int64)};
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, physical.queue_family, 1, &priority};
  const char* subset = "VK_KHR_portability_subset";  // Where a device has it, it must be turned on.
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &features11,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = physical.is_portability_subset ? 1U : 0U,
                                .ppEnabledExtensionNames = &subset,
                                .pEnabledFeatures = &features};
  VkDevice device = nullptr;
  check(vkCreateDevice(physical.handle, &info, nullptr, &device), "vkCreateDevice");
  return device;
}

void refuse_fork(const Context& context) {
  if (!context.is_forked()) return;
  fail(ErrorKind::Unsupported, "a forked process cannot use its parent's Vulkan device; start it with 'spawn' instead");
}

// Transfers wait for the next submission to ride along with, unless someone wants to hear of them.
void flush(Context& context, uint64_t submission) {
  refuse_fork(context);
  if (submission <= context.queue.submitted()) return;
  const auto lock = context.lock();
  context.queue.submit();
}

}  // namespace

Context::Context(const PhysicalDevice& chosen)
    : physical(chosen),
      device(create_device(chosen)),
      queue(chosen, device),
      heap(chosen, device, Block::Place::Device, [this] { queue.finish(); }),
      readback(chosen, device, Block::Place::Host, [this] { queue.finish(); }),
      pipelines(chosen, device) {}

std::unique_lock<std::mutex> Context::lock() {
  refuse_fork(*this);
  return std::unique_lock(mutex);
}

bool Context::has_reached(uint64_t submission) {
  flush(*this, submission);
  return queue.finished() >= submission;
}

void Context::wait(uint64_t submission) {
  flush(*this, submission);
  queue.wait(submission);
}

void Context::when_reached(uint64_t submission, runtime::Completion done) {
  flush(*this, submission);
  events.add(submission, std::move(done));
}

OwnedPiece::OwnedPiece(Context& context, Heap& heap, uint64_t bytes) : context_(context), heap_(heap) {
  const auto lock = context.lock();
  piece_ = heap.allocate(bytes);
}

OwnedPiece::~OwnedPiece() {
  if (context_.is_forked()) return;
  const std::lock_guard lock(context_.mutex);
  heap_.release(piece_);
}

}  // namespace canter::vulkan
