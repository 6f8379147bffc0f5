// What is behind a Vulkan device: its queue, its memory and its pipelines.
#pragma once

#include <mutex>

#include "runtime/device/device.h"
#include "runtime/vulkan/heap.h"
#include "runtime/vulkan/pipelines.h"
#include "runtime/vulkan/queue.h"
#include "runtime/vulkan/watcher.h"
#include "support/os/process.h"

namespace canter::vulkan {

// It is never destroyed, since buffers may be dropped at any point of the process's exit.
struct Context final : runtime::Timeline {
  explicit Context(const PhysicalDevice& chosen);

  // Held while a heap or the queue is used. Throws in a forked child, which lacks the driver's threads.
  std::unique_lock<std::mutex> lock();
  bool is_forked() const { return os::process_id() != process; }

  bool has_reached(uint64_t submission) override;
  void wait(uint64_t submission) override;
  void when_reached(uint64_t submission, runtime::Completion done) override;

  const PhysicalDevice& physical;
  VkDevice device;
  Queue queue;
  Heap heap;
  Heap readback;  // The host's memory that downloads pass through.
  Pipelines pipelines;
  Watcher events{queue};
  Watcher large_reads{queue};  // Apart, so that they hold up no event.
  int process = os::process_id();
  std::mutex mutex;
};

// A piece of one of the context's heaps, for as long as this lives. The lock must not be held when it is made or
// dropped.
class OwnedPiece {
 public:
  OwnedPiece(Context& context, Heap& heap, uint64_t bytes);
  OwnedPiece(const OwnedPiece&) = delete;
  OwnedPiece& operator=(const OwnedPiece&) = delete;
  ~OwnedPiece();

  const Piece& operator*() const { return piece_; }
  const Piece* operator->() const { return &piece_; }

 private:
  Context& context_;
  Heap& heap_;
  Piece piece_;
};

}  // namespace canter::vulkan
