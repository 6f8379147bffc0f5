#include "runtime/vulkan/watcher.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "support/error.h"
#include "support/os/process.h"

namespace canter::vulkan {

void Watcher::add(uint64_t submission, runtime::Completion done) try {
  const std::lock_guard lock(mutex_);
  if (!has_thread_) os::start_background_thread([this] { serve(); });
  has_thread_ = true;
  waiting_.emplace(submission, std::move(done));
  ++unfinished_;
  changed_.notify_all();
} catch (const std::system_error& error) {
  fail(ErrorKind::Exhausted, "cannot start a thread to wait for the GPU: {}", error.what());
}

void Watcher::drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return unfinished_ == 0; });
}

// It waits for one submission at a time, since an earlier one may be added meanwhile.
std::exception_ptr Watcher::advance(uint64_t submission) try {
  const uint64_t next = std::min(queue_.finished() + 1, submission);
  queue_.wait(next);
  finished_ = next;
  return nullptr;
} catch (const std::exception&) {
  return std::current_exception();
}

void Watcher::serve() {
  os::name_this_thread("canter-vulkan");
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !waiting_.empty(); });
    std::exception_ptr failure;
    if (const uint64_t earliest = waiting_.begin()->first; earliest > finished_) {
      lock.unlock();
      failure = advance(earliest);
      lock.lock();
      if (!failure) continue;
    }
    runtime::Completion done = std::move(waiting_.extract(waiting_.begin()).mapped());
    lock.unlock();
    std::exchange(done, nullptr)(failure);
    lock.lock();
    --unfinished_;
    changed_.notify_all();
  }
}

}  // namespace canter::vulkan
