// A thread that waits for submissions, so that callers need not.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "runtime/device/event.h"
#include "runtime/vulkan/queue.h"

namespace canter::vulkan {

// Its thread starts on first use and never stops, so it must not be destroyed after that.
class Watcher {
 public:
  explicit Watcher(Queue& queue) : queue_(queue) {}

  // Calls `done` once the submission has ended or the device has failed. Those of one submission are called in order.
  void add(uint64_t submission, runtime::Completion done);
  // Waits until all have been called.
  void drain();

 private:
  [[noreturn]] void serve();
  // Waits until finished_ has come nearer to `submission`. Returns the failure, if any.
  std::exception_ptr advance(uint64_t submission);

  Queue& queue_;
  uint64_t finished_ = 0;  // As far as its thread knows.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<uint64_t, runtime::Completion> waiting_;
  size_t unfinished_ = 0;  // Those that wait, and the one that is being called.
  bool has_thread_ = false;
};

}  // namespace canter::vulkan
