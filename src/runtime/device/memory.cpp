#include "runtime/device/memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "support/error.h"
#include "support/os/machine.h"
#include "support/os/memory.h"
#include "support/os/process.h"
#include "support/thread_pool.h"

namespace canter {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kSmallestPooled = size_t{64} << 10;
constexpr size_t kPoolAllowance = size_t{16} << 20;  // How far pooled blocks may raise the peak.
constexpr size_t kMostPooledBlocks = 2048;

struct Block {
  void* start = nullptr;
  size_t size = 0;
};

[[noreturn]] void out_of_memory(size_t size, size_t in_use) {
  const auto gibibytes = [](size_t bytes) { return static_cast<double>(bytes) / (1 << 30); };
  fail(ErrorKind::Exhausted,
       "out of memory: cannot allocate {} bytes ({:.1f} GiB); arrays hold {:.1f} of the {:.1f} GiB that this process "
       "may use",
       size, gibibytes(size), gibibytes(in_use), gibibytes(os::usable_memory()));
}

// Keeps freed blocks, but never so many that the process holds much more than it has needed at one time.
class BlockPool {
 public:
  BlockPool() { free_.reserve(kMostPooledBlocks + 1); }

  Block take(size_t size, size_t largest) {
    const std::scoped_lock lock(mutex);
    // The system would grant it, and kill the process when the pages were touched.
    if (usage_.in_use + size > os::usable_memory()) out_of_memory(size, usage_.in_use);
    Block block = reuse(size, largest);
    if (block.start == nullptr) {
      const size_t peak = std::max(usage_.peak, usage_.in_use + size);
      shrink_to(peak + kPoolAllowance - usage_.in_use - size);
      block = {os::map_pages(size), size};
    }
    if (block.start == nullptr) {
      shrink_to(0);
      block.start = os::map_pages(size);
    }
    if (block.start == nullptr) out_of_memory(size, usage_.in_use);
    usage_.in_use += block.size;
    usage_.peak = std::max(usage_.peak, usage_.in_use);
    return block;
  }

  void give_back(Block block) {
    const std::scoped_lock lock(mutex);
    usage_.in_use -= block.size;
    usage_.pooled += block.size;
    free_.push_back(block);
    shrink_to(os::usable_memory() / 8);
  }

  MemoryUsage usage() {
    const std::scoped_lock lock(mutex);
    return usage_;
  }

  std::mutex mutex;

 private:
  // The best fit; among equals the newest, which is the likeliest to be in cache.
  Block reuse(size_t size, size_t largest) {
    auto best = free_.rend();
    for (auto block = free_.rbegin(); block != free_.rend(); ++block) {
      if (block->size < size || block->size > largest) continue;
      best = block;
      if (block->size == size) break;
      largest = block->size - 1;
    }
    if (best == free_.rend()) return {};
    const Block block = *best;
    free_.erase(std::next(best).base());
    usage_.pooled -= block.size;
    return block;
  }

  void shrink_to(size_t bytes) {
    auto kept = free_.begin();
    for (; usage_.pooled > bytes || free_.end() - kept > kMostPooledBlocks; ++kept) {
      os::unmap(kept->start, kept->size);
      usage_.pooled -= kept->size;
    }
    free_.erase(free_.begin(), kept);
  }

  std::vector<Block> free_;  // Oldest first.
  MemoryUsage usage_;
};

BlockPool& block_pool() {
  static BlockPool* const pool = [] {
    const auto unlock = [] { block_pool().mutex.unlock(); };
    os::on_fork({.before = [] { block_pool().mutex.lock(); }, .in_parent = unlock, .in_child = unlock});
    return new BlockPool;  // Never destroyed: buffers may be freed during exit.
  }();
  return *pool;
}

// Blocks start at different offsets in a page, or arrays that are streamed together would share cache sets.
size_t colour(const void* block) {
  return ((reinterpret_cast<uintptr_t>(block) / kPage * 0x9E3779B97F4A7C15) >> 60) * (kPage / 16);
}

}  // namespace

Allocation::Allocation(size_t size, Lifetime lifetime) : size_(size) {
  if (size < kSmallestPooled) {
    block_ = std::malloc(size + 2 * kAlignment);
    if (block_ == nullptr) out_of_memory(size, memory_usage().in_use);
    const auto address = reinterpret_cast<uintptr_t>(block_);
    data_ = static_cast<std::byte*>(block_) + (round_up(address, kAlignment) - address);
    return;
  }
  if (size > os::usable_memory()) out_of_memory(size, memory_usage().in_use);
  const size_t needed = round_up(size + kPage, kPage);
  const Block block = block_pool().take(needed, lifetime == Lifetime::Brief ? SIZE_MAX : needed + needed / 8);
  block_ = block.start;
  mapped_ = block.size;
  data_ = static_cast<std::byte*>(block_) + colour(block_);
}

Allocation::~Allocation() {
  if (mapped_ != 0) {
    block_pool().give_back({block_, mapped_});
  } else {
    std::free(block_);
  }
}

std::byte* thread_scratch(size_t size) {
  thread_local Allocation scratch;
  if (scratch.size() < size) scratch = Allocation(size);
  return scratch.data();
}

void copy_bytes(void* to, const void* from, size_t size) {
  constexpr size_t kPiece = size_t{64} << 10;
  parallel_for(static_cast<int64_t>((size + kPiece - 1) / kPiece), 2, [&](int64_t begin, int64_t end) {
    const size_t offset = begin * kPiece;
    std::memcpy(static_cast<std::byte*>(to) + offset, static_cast<const std::byte*>(from) + offset,
                std::min<size_t>(size, end * kPiece) - offset);
  });
}

MemoryUsage memory_usage() { return block_pool().usage(); }

}  // namespace canter
