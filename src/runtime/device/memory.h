// Memory for buffers and arenas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace canter {

constexpr size_t kAlignment = 64;

constexpr size_t round_up(size_t size, size_t multiple) { return (size + multiple - 1) / multiple * multiple; }

// Owns uninitialised memory, aligned to kAlignment and followed by kAlignment readable bytes. Large blocks go back to
// a bounded pool, so that a program which runs again takes no page faults.
class Allocation {
 public:
  enum class Lifetime : uint8_t {
    Unknown,
    Brief,  // Freed within the call that asks, so it may borrow a pooled block of any larger size.
  };

  Allocation() = default;
  // Throws an Exhausted error if the memory cannot be had.
  explicit Allocation(size_t size, Lifetime lifetime = Lifetime::Unknown);
  Allocation(Allocation&& other) noexcept { swap(other); }
  Allocation& operator=(Allocation&& other) noexcept {
    Allocation(std::move(other)).swap(*this);
    return *this;
  }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }

 private:
  void swap(Allocation& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(block_, other.block_);
    std::swap(mapped_, other.mapped_);
  }

  std::byte* data_ = nullptr;
  size_t size_ = 0;
  void* block_ = nullptr;
  size_t mapped_ = 0;  // The length of the mapping at block_, or 0 if it came from malloc.
};

// At least `size` aligned bytes of the calling thread's own, valid until it asks again.
std::byte* thread_scratch(size_t size);

// memcpy, on all threads when it is large.
void copy_bytes(void* to, const void* from, size_t size);

struct MemoryUsage {
  size_t in_use = 0;
  size_t peak = 0;
  size_t pooled = 0;
};

// Counts the blocks that are large enough to be pooled.
MemoryUsage memory_usage();

}  // namespace canter
