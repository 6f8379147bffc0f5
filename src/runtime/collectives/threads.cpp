#include "runtime/collectives/threads.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "support/error.h"
#include "support/os/process.h"

namespace canter {
namespace {

class Threads {
 public:
  void start(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    if (idle_ == waiting_.size()) {
      std::thread([this] { serve(); }).detach();
      ++idle_;
    }
    waiting_.push_back(std::move(work));
    ready_.notify_one();
  }

 private:
  [[noreturn]] void serve() {
    os::name_this_thread("canter-device");
    for (std::unique_lock lock(mutex_);; ++idle_) {
      ready_.wait(lock, [&] { return !waiting_.empty(); });
      std::function<void()> work = std::move(waiting_.front());
      waiting_.pop_front();
      --idle_;
      lock.unlock();
      std::exchange(work, nullptr)();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable ready_;
  std::deque<std::function<void()>> waiting_;
  size_t idle_ = 0;  // Never less than the work that waits.
};

// Never destroyed. A forked child has none of the threads, so it starts afresh.
Threads*& threads() {
  static Threads* all = [] {
    os::on_fork({.in_child = [] { threads() = new Threads; }});
    return new Threads;
  }();
  return all;
}

}  // namespace

void run_on_own_thread(std::function<void()> work) try {
  threads()->start(std::move(work));
} catch (const std::system_error& error) {
  fail(ErrorKind::Exhausted, "cannot start a thread for a device: {}", error.what());
}

}  // namespace canter
