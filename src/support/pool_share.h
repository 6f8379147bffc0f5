#pragma once

namespace canter {

// While it lives, this thread's parallel loops run on `threads` threads, itself included, that no other loop uses.
// Devices that run at once share the machine out like this.
class PoolShare {
 public:
  explicit PoolShare(int threads);
  PoolShare(const PoolShare&) = delete;
  PoolShare& operator=(const PoolShare&) = delete;
  ~PoolShare();
};

}  // namespace canter
