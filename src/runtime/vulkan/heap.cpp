#include "runtime/vulkan/heap.h"

#include <algorithm>
#include <optional>

#include "runtime/device/memory.h"
#include "support/error.h"

namespace canter::vulkan {
namespace {

constexpr uint64_t kPieceAlignment = 256;
constexpr uint64_t kSharedBlock = uint64_t{64} << 20U;  // A piece of more than half of this has a block of its own.

// The first of the `allowed` types with all of `wanted`. Drivers list the plainest and fastest first.
std::optional<uint32_t> find_type(const VkPhysicalDeviceMemoryProperties& memory, uint32_t allowed,
                                  VkMemoryPropertyFlags wanted) {
  for (uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
    if ((allowed >> i & 1U) != 0 && (memory.memoryTypes[i].propertyFlags & wanted) == wanted) return i;
  }
  return std::nullopt;
}

constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

// A type of the device's main memory that the host can map, if the device has no other memory than the host's.
std::optional<uint32_t> find_unified_type(const PhysicalDevice& physical, uint32_t allowed) {
  const VkPhysicalDeviceType kind = physical.properties.deviceType;
  if (kind != VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU && kind != VK_PHYSICAL_DEVICE_TYPE_CPU) return std::nullopt;
  const VkPhysicalDeviceMemoryProperties& memory = physical.memory;
  for (uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
    if (memory.memoryHeaps[memory.memoryTypes[i].heapIndex].size < physical.adapter.memory_bytes) allowed &= ~(1U << i);
  }
  constexpr VkMemoryPropertyFlags kUnified = kVisible | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  const std::optional<uint32_t> cached = find_type(memory, allowed, kUnified | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
  return cached ? cached : find_type(memory, allowed, kUnified);
}

}  // namespace

Block::Block(const PhysicalDevice& physical, VkDevice device, uint64_t bytes, Place place)
    : device_(device), bytes_(bytes) {
  try {
    create(physical, place);
  } catch (...) {
    destroy();
    throw;
  }
}

void Block::create(const PhysicalDevice& physical, Place place) {
  const VkBufferCreateInfo buffer{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                  .size = bytes_,
                                  .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                           VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                           VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
  check(vkCreateBuffer(device_, &buffer, nullptr, &buffer_), "vkCreateBuffer");
  VkMemoryRequirements needs{};
  vkGetBufferMemoryRequirements(device_, buffer_, &needs);
  const bool on_host = place == Place::Host;
  std::optional<uint32_t> type = on_host ? std::nullopt : find_unified_type(physical, needs.memoryTypeBits);
  const bool is_mapped = on_host || type;
  if (!type)
    type = find_type(physical.memory, needs.memoryTypeBits,
                     on_host ? kVisible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  if (!type) type = find_type(physical.memory, needs.memoryTypeBits, on_host ? kVisible : 0);
  if (!type) fail(ErrorKind::Unsupported, "{} has no memory for buffers", physical.adapter.name);

  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo allocation{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, *type};
  check(vkAllocateMemory(device_, &allocation, nullptr, &memory_), fmt::format("vkAllocateMemory of {} bytes", bytes_));
  check(vkBindBufferMemory(device_, buffer_, memory_, 0), "vkBindBufferMemory");
  const VkBufferDeviceAddressInfo address{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = buffer_};
  address_ = vkGetBufferDeviceAddress(device_, &address);
  if (!is_mapped) return;
  check(vkMapMemory(device_, memory_, 0, VK_WHOLE_SIZE, 0, &mapped_), "vkMapMemory");
  is_cached_ = (physical.memory.memoryTypes[*type].propertyFlags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0;
}

void Block::destroy() {
  vkDestroyBuffer(device_, buffer_, nullptr);
  vkFreeMemory(device_, memory_, nullptr);
}

Heap::Heap(const PhysicalDevice& physical, VkDevice device, Block::Place place, std::function<void()> wait)
    : physical_(physical), device_(device), place_(place), wait_(std::move(wait)) {}

Piece Heap::allocate(uint64_t bytes) {
  const uint64_t most = std::min(physical_.largest_allocation, physical_.adapter.memory_bytes);
  if (bytes > most / kPieceAlignment * kPieceAlignment)
    check(VK_ERROR_OUT_OF_DEVICE_MEMORY,
          fmt::format("asking for {} bytes, where {} allows {} at once,", bytes, physical_.adapter.name, most));
  bytes = round_up(std::max<uint64_t>(bytes, 1), kPieceAlignment);
  const uint64_t shared = std::min(kSharedBlock, most / 4 / kPieceAlignment * kPieceAlignment);
  const uint64_t wanted = bytes > shared / 2 ? bytes : shared;
  const auto found = std::ranges::find_if(pools_, [&](const Pool& pool) {
    const uint64_t size = pool.block.bytes();
    return size >= wanted && size <= wanted + wanted / 4 &&
           pool.arena.fits(static_cast<int64_t>(bytes), static_cast<int64_t>(size));
  });
  Pool& pool = found != pools_.end() ? *found : add_pool(wanted);
  pool.in_use += bytes;
  in_use_ += bytes;
  return {&pool.block, static_cast<uint64_t>(pool.arena.allocate(static_cast<int64_t>(bytes))), bytes};
}

void Heap::release(const Piece& piece) {
  Pool& pool = *std::ranges::find(pools_, piece.block, [](const Pool& each) { return &each.block; });
  pool.arena.release(static_cast<int64_t>(piece.offset), static_cast<int64_t>(piece.bytes));
  pool.in_use -= piece.bytes;
  in_use_ -= piece.bytes;
}

// Empty blocks are kept for the next run, unless they have become many or the memory is needed.
Heap::Pool& Heap::add_pool(uint64_t bytes) {
  if (held_ - in_use_ > physical_.adapter.memory_bytes / 8) free_empty_pools();
  try {
    pools_.emplace_back(physical_, device_, bytes, place_);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Exhausted) throw;
    free_empty_pools();
    pools_.emplace_back(physical_, device_, bytes, place_);
  }
  ++allocations_;
  held_ += bytes;
  return pools_.back();
}

void Heap::free_empty_pools() {
  if (std::ranges::find(pools_, 0, &Pool::in_use) == pools_.end()) return;
  wait_();
  pools_.remove_if([&](const Pool& pool) {
    if (pool.in_use == 0) held_ -= pool.block.bytes();
    return pool.in_use == 0;
  });
}

}  // namespace canter::vulkan
