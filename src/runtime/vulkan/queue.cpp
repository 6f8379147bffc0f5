#include "runtime/vulkan/queue.h"

#include <algorithm>
#include <cstring>

#include "runtime/device/memory.h"

namespace canter::vulkan {
namespace {

constexpr uint64_t kStagingBytes = uint64_t{16} << 20U;
constexpr VkPipelineStageFlags kStages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;

void begin(VkCommandBuffer commands, VkCommandBufferUsageFlags usage) {
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = usage};
  check(vkBeginCommandBuffer(commands, &info), "vkBeginCommandBuffer");
}

}  // namespace

void record_barrier(VkCommandBuffer commands) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites,
                                kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT};
  vkCmdPipelineBarrier(commands, kStages, kStages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

void record_host_barrier(VkCommandBuffer commands) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, VK_ACCESS_HOST_READ_BIT};
  vkCmdPipelineBarrier(commands, kStages, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

Queue::Queue(const PhysicalDevice& physical, VkDevice device)
    : device_(device), staging_(physical, device, kStagingBytes, Block::Place::Host) {
  vkGetDeviceQueue(device, physical.queue_family, 0, &queue_);
  const VkCommandPoolCreateInfo pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                     VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, physical.queue_family};
  check(vkCreateCommandPool(device, &pool, nullptr, &pool_), "vkCreateCommandPool");
  const VkSemaphoreTypeCreateInfo timeline{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                           .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo semaphore{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &timeline};
  check(vkCreateSemaphore(device, &semaphore, nullptr, &progress_), "vkCreateSemaphore");
}

void Queue::check_alive(VkResult result, std::string_view call) {
  if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
  check(lost_ ? VK_ERROR_DEVICE_LOST : result, call);
}

VkCommandBuffer Queue::allocate_commands() {
  const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool_,
                                         VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  VkCommandBuffer commands = nullptr;
  check(vkAllocateCommandBuffers(device_, &info, &commands), "vkAllocateCommandBuffers");
  return commands;
}

VkCommandBuffer Queue::begin_reusable() {
  VkCommandBuffer commands = allocate_commands();
  begin(commands, 0);
  return commands;
}

void Queue::release(VkCommandBuffer commands) { vkFreeCommandBuffers(device_, pool_, 1, &commands); }

uint64_t Queue::submit(VkCommandBuffer commands) {
  check_alive(VK_SUCCESS, "an earlier call");
  std::vector<VkCommandBuffer> all;
  const bool has_transfers = transfers_ != nullptr;
  if (has_transfers) {
    record_host_barrier(transfers_);
    all.push_back(transfers_);
    used_.emplace_back(submitted_ + 1, std::exchange(transfers_, nullptr));
  }
  if (commands != nullptr) all.push_back(commands);
  if (all.empty()) return submitted_;
  // Transfers that a failure drops were promised to their callers, so the device's arrays are as good as lost.
  const auto check_or_lose = [this](VkResult result, std::string_view call) {
    if (result < VK_SUCCESS) lost_ = true;
    check(result, call);
  };
  if (has_transfers) check_or_lose(vkEndCommandBuffer(all[0]), "vkEndCommandBuffer");
  const uint64_t number = submitted_ + 1;
  const VkTimelineSemaphoreSubmitInfo values{.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                             .signalSemaphoreValueCount = 1,
                                             .pSignalSemaphoreValues = &number};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &values,
                          .commandBufferCount = static_cast<uint32_t>(all.size()),
                          .pCommandBuffers = all.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &progress_};
  check_or_lose(vkQueueSubmit(queue_, 1, &info, VK_NULL_HANDLE), "vkQueueSubmit");
  submitted_ = number;
  return number;
}

uint64_t Queue::finished() {
  uint64_t count = 0;
  check_alive(vkGetSemaphoreCounterValue(device_, progress_, &count), "vkGetSemaphoreCounterValue");
  return count;
}

void Queue::wait(uint64_t submission) {
  const VkSemaphoreWaitInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &progress_, &submission};
  check_alive(vkWaitSemaphores(device_, &info, UINT64_MAX), "vkWaitSemaphores");
}

bool Queue::has_ended(uint64_t submission) {
  if (submission <= known_ended_) return true;
  const uint64_t ended = finished();
  if (submission > ended) return false;
  wait(ended);  // At once. It lets validation layers see that the commands are free.
  known_ended_ = ended;
  return true;
}

bool Queue::prepare_direct_write(const Piece& piece, uint64_t bytes) {
  if (piece.block->mapped() == nullptr) return false;
  check_alive(VK_SUCCESS, "an earlier call");
  if (staged_ + bytes > kStagingBytes) finish();
  return transfers_ == nullptr && has_ended(submitted_);
}

void Queue::finish() {
  wait(submit());
  staged_ = 0;
}

void Queue::record_copy(VkBuffer from, uint64_t from_offset, VkBuffer to, uint64_t to_offset, uint64_t bytes) {
  if (transfers_ == nullptr) {
    VkCommandBuffer commands = nullptr;
    if (!used_.empty() && has_ended(used_.front().first)) {
      commands = used_.front().second;
      used_.pop_front();
    } else {
      commands = allocate_commands();
    }
    begin(commands, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
    transfers_ = commands;
  }
  record_barrier(transfers_);
  const VkBufferCopy region{from_offset, to_offset, bytes};
  vkCmdCopyBuffer(transfers_, from, to, 1, &region);
}

uint64_t Queue::take_staging(uint64_t bytes) {
  if (staged_ + bytes > kStagingBytes) finish();
  return std::exchange(staged_, staged_ + round_up(bytes, 4096));
}

void Queue::upload(const Piece& to, const void* from, uint64_t bytes) {
  if (bytes == 0) return;
  if (prepare_direct_write(to, bytes)) {
    std::memcpy(to.mapped(), from, bytes);
    return;
  }
  for (uint64_t done = 0; done < bytes; done += kStagingBytes) {
    const uint64_t size = std::min(bytes - done, kStagingBytes);
    const uint64_t place = take_staging(size);
    std::memcpy(staging_.mapped() + place, static_cast<const std::byte*>(from) + done, size);
    record_copy(staging_.buffer(), place, to.block->buffer(), to.offset + done, size);
  }
}

void Queue::copy(const Piece& to, const Piece& from, uint64_t bytes) {
  if (bytes > 0) record_copy(from.block->buffer(), from.offset, to.block->buffer(), to.offset, bytes);
}

}  // namespace canter::vulkan
