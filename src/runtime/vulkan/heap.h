// Device memory: a few large blocks from the driver, shared out among buffers.
#pragma once

#include <functional>
#include <list>

#include "runtime/vulkan/api.h"
#include "support/arena.h"

namespace canter::vulkan {

// One allocation, and a buffer that covers it.
class Block {
 public:
  enum class Place : uint8_t { Device, Host };

  Block(const PhysicalDevice& physical, VkDevice device, uint64_t bytes, Place place);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { destroy(); }

  uint64_t bytes() const { return bytes_; }
  VkBuffer buffer() const { return buffer_; }
  VkDeviceAddress address() const { return address_; }
  std::byte* mapped() const { return static_cast<std::byte*>(mapped_); }  // Null if the host cannot reach it.
  // Whether the host reads it at the speed of its own memory.
  bool is_cached() const { return is_cached_; }

 private:
  void create(const PhysicalDevice& physical, Place place);
  void destroy();

  VkDevice device_;
  uint64_t bytes_;
  VkBuffer buffer_ = VK_NULL_HANDLE;
  VkDeviceMemory memory_ = VK_NULL_HANDLE;
  VkDeviceAddress address_ = 0;
  void* mapped_ = nullptr;
  bool is_cached_ = false;
};

struct Piece {
  const Block* block = nullptr;
  uint64_t offset = 0;
  uint64_t bytes = 0;

  VkDeviceAddress address() const { return block->address() + offset; }
  std::byte* mapped() const { return block->mapped() + offset; }
  // What is left of it after its first `skipped` bytes.
  Piece after(uint64_t skipped) const { return {block, offset + skipped, bytes - skipped}; }
};

// The device's work runs in order, so a piece of its memory may be handed out again as soon as it is released.
class Heap {
 public:
  // `wait` returns when the device has no work left.
  Heap(const PhysicalDevice& physical, VkDevice device, Block::Place place, std::function<void()> wait);

  Piece allocate(uint64_t bytes);
  void release(const Piece& piece);

  uint64_t allocations() const { return allocations_; }  // Of blocks, ever.
  uint64_t bytes_in_use() const { return in_use_; }
  uint64_t bytes_held() const { return held_; }

 private:
  struct Pool {
    Pool(const PhysicalDevice& physical, VkDevice device, uint64_t bytes, Block::Place place)
        : block(physical, device, bytes, place) {}

    Block block;
    Arena arena;
    uint64_t in_use = 0;
  };

  Pool& add_pool(uint64_t bytes);
  void free_empty_pools();

  const PhysicalDevice& physical_;
  VkDevice device_;
  Block::Place place_;
  std::function<void()> wait_;
  std::list<Pool> pools_;
  uint64_t allocations_ = 0, in_use_ = 0, held_ = 0;
};

}  // namespace canter::vulkan
