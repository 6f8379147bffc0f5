// Stopping a run on Ctrl-C.
#pragma once

#include <atomic>
#include <cstdint>

namespace canter {

// Spans a run that may never end. If it is on the main thread, SIGINT still reaches the host's handler, and flag()
// becomes non-zero should the run not have finished by itself a moment later. A host that ignores SIGINT, or dies of
// it, is left alone.
class InterruptScope {
 public:
  explicit InterruptScope(bool watch);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  const std::atomic<uint8_t>& flag() const;

 private:
  bool watching_;
};

// While it lives, this thread's runs stop when `flag` becomes non-zero, and not on SIGINT.
class BorrowedInterrupt {
 public:
  explicit BorrowedInterrupt(const std::atomic<uint8_t>& flag);
  BorrowedInterrupt(const BorrowedInterrupt&) = delete;
  BorrowedInterrupt& operator=(const BorrowedInterrupt&) = delete;
  ~BorrowedInterrupt();

 private:
  const std::atomic<uint8_t>* outer_;
};

}  // namespace canter
