// The device's one queue. Everything on it runs in order, and transfers ride along with the next submission.
#pragma once

#include <atomic>
#include <deque>

#include "runtime/vulkan/heap.h"

namespace canter::vulkan {

// Makes later commands wait for earlier ones, and see what they wrote.
void record_barrier(VkCommandBuffer commands);
// Lets the host see what earlier commands wrote, once their submission has ended.
void record_host_barrier(VkCommandBuffer commands);

// Its caller holds the context's lock, except for the three methods that say otherwise.
class Queue {
 public:
  Queue(const PhysicalDevice& physical, VkDevice device);

  // A command buffer that has been begun, for the caller to end and later to release. It may be in one submission at a
  // time.
  VkCommandBuffer begin_reusable();
  void release(VkCommandBuffer commands);

  // Submits the waiting transfers and then `commands`, if any, and returns the submission's number.
  uint64_t submit(VkCommandBuffer commands = nullptr);
  void finish();
  // The submission that all work so far is in, or will be in.
  uint64_t latest() const { return submitted_ + (transfers_ != nullptr ? 1 : 0); }

  // Whether the command buffers of a submission are free again.
  bool has_ended(uint64_t submission);
  // Whether the host may write `bytes` of the piece now, where they are. That needs an idle device, since a piece is
  // handed out again while work still uses it. It waits for that only where staging the bytes would wait too.
  bool prepare_direct_write(const Piece& piece, uint64_t bytes);

  // These need no lock.
  uint64_t submitted() const { return submitted_; }
  uint64_t finished();
  void wait(uint64_t submission);

  // `from` may be reused at once.
  void upload(const Piece& to, const void* from, uint64_t bytes);
  void copy(const Piece& to, const Piece& from, uint64_t bytes);

 private:
  VkCommandBuffer allocate_commands();
  void record_copy(VkBuffer from, uint64_t from_offset, VkBuffer to, uint64_t to_offset, uint64_t bytes);
  uint64_t take_staging(uint64_t bytes);
  // Once the device is lost, it stays lost.
  void check_alive(VkResult result, std::string_view call);

  VkDevice device_;
  Block staging_;
  uint64_t staged_ = 0;
  VkQueue queue_ = nullptr;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkSemaphore progress_ = VK_NULL_HANDLE;  // Counts the submissions that have ended.
  std::atomic<uint64_t> submitted_ = 0;
  uint64_t known_ended_ = 0;
  std::atomic<bool> lost_ = false;
  VkCommandBuffer transfers_ = nullptr;                    // Not yet submitted.
  std::deque<std::pair<uint64_t, VkCommandBuffer>> used_;  // Earlier ones, with their submissions.
};

}  // namespace canter::vulkan
