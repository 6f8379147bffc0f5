#include "runtime/collectives/launch.h"

#include <algorithm>
#include <chrono>

#include "runtime/collectives/threads.h"
#include "runtime/device/memory.h"
#include "support/error.h"
#include "support/os/interrupt.h"
#include "support/pool_share.h"
#include "support/thread_pool.h"

namespace canter {
namespace {

constexpr auto kInterruptPoll = std::chrono::milliseconds(50);

thread_local Launch::Place this_place = {nullptr, 0};

// The size is part of the tag, so that processes which run different programs time out and overrun nothing.
uint64_t tag_of(uint64_t from, uint64_t to, uint64_t size) { return (from << 20 | to) ^ size * 0x9E3779B97F4A7C15; }

}  // namespace

Launch::Launch(std::vector<int> processes, int process, Peers* peers)
    : processes_(std::move(processes)), process_(process), peers_(peers) {
  for (int device = 0; device < device_count(); ++device) {
    places_.push_back(local_.size());
    if (is_local(device)) local_.push_back(device);
  }
  offers_.resize(local_.size() * local_.size());
}

Launch::Place Launch::current() {
  if (this_place.launch == nullptr)
    fail(ErrorKind::Unsupported, "the program is one of several that must run together");
  return this_place;
}

void Launch::run(const std::function<void(int)>& work) {
  const InterruptScope interrupts(true);
  std::unique_lock lock(mutex_);
  try {
    for (const int device : local_) {
      run_on_own_thread([this, device, &work] { work_as(device, work); });
      ++running_;
    }
  } catch (...) {
    stop(std::current_exception());
  }
  while (!finished_.wait_for(lock, kInterruptPoll, [&] { return running_ == 0; })) {
    if (interrupts.flag() != 0)
      stop(std::make_exception_ptr(Error(ErrorKind::Cancelled, "the program was interrupted")));
  }
  if (failure_) std::rethrow_exception(failure_);
}

void Launch::work_as(int device, const std::function<void(int)>& work) noexcept {
  std::exception_ptr failure;
  try {
    const PoolShare share(std::max(thread_count() / static_cast<int>(local_.size()), 1));
    const BorrowedInterrupt interrupt(stopped_);
    this_place = {this, device};
    work(device);
  } catch (...) {
    failure = std::current_exception();
  }
  this_place = {nullptr, 0};
  const std::lock_guard lock(mutex_);
  if (failure) stop(std::exchange(failure, nullptr));
  announce();
  if (--running_ == 0) finished_.notify_one();
}

void Launch::stop(std::exception_ptr cause) {
  if (failure_) return;
  failure_ = std::move(cause);
  stopped_ = 1;
  announce();
  if (peers_ != nullptr) peers_->abandon();
}

void Launch::announce() {
  ++changes_;
  stuck_ = 0;
  changed_.notify_all();
}

void Launch::await(std::unique_lock<std::mutex>& lock, int awaited, const std::function<bool()>& ready) {
  while (!ready()) {
    if (failure_) fail(ErrorKind::Cancelled, "another device failed");
    if (++stuck_ == running_) {
      fail(ErrorKind::Invalid, "device {} would wait for ever for {}: the devices do not reach the same collectives",
           this_place.device, awaited < 0 ? "a transfer" : fmt::format("device {}", awaited));
    }
    changed_.wait(lock, [&, seen = changes_] { return changes_ != seen; });
  }
}

void Launch::exchange(int device, std::span<const Transfer> sends, std::span<const Transfer> receives) {
  std::vector<Peers::Message> messages;
  for (const auto& [from, data, size] : receives) {
    if (!is_local(from)) messages.push_back({processes_[from], false, tag_of(from, device, size), data, size});
  }
  for (const auto& [to, data, size] : sends) {
    if (!is_local(to)) messages.push_back({processes_[to], true, tag_of(device, to, size), data, size});
  }
  if (messages.empty()) return exchange_locally(device, sends, receives);
  peers_->exchange(messages, [&] { exchange_locally(device, sends, receives); });
}

// A receiver copies straight from the sender's memory.
void Launch::exchange_locally(int device, std::span<const Transfer> sends, std::span<const Transfer> receives) {
  std::unique_lock lock(mutex_);
  for (const Transfer& send : sends) {
    if (is_local(send.device)) offer(device, send.device).transfer = &send;
  }
  announce();
  try {
    for (const Transfer& receive : receives) {
      if (is_local(receive.device)) take(lock, device, receive);
    }
    for (const Transfer& send : sends) {
      if (is_local(send.device))
        await(lock, send.device, [&] { return offer(device, send.device).transfer == nullptr; });
    }
  } catch (...) {
    withdraw(lock, device);
    throw;
  }
}

void Launch::take(std::unique_lock<std::mutex>& lock, int device, const Transfer& receive) {
  Offer& given = offer(receive.device, device);
  await(lock, receive.device, [&] { return given.transfer != nullptr; });
  if (given.transfer->size != receive.size) {
    fail(ErrorKind::Invalid, "device {} sends {} bytes where device {} expects {}: they are at different collectives",
         receive.device, given.transfer->size, device, receive.size);
  }
  given.is_being_read = true;
  const std::byte* from = given.transfer->data;
  lock.unlock();
  std::exception_ptr failure;
  try {
    copy_bytes(receive.data, from, receive.size);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  given = {};
  announce();
  if (failure) std::rethrow_exception(failure);
}

// The device's memory is about to go, so nobody may still be reading it.
void Launch::withdraw(std::unique_lock<std::mutex>& lock, int device) {
  for (const int other : local_) {
    Offer& own = offer(device, other);
    changed_.wait(lock, [&] { return !own.is_being_read; });
    own = {};
  }
}

void Launch::enqueue(Queue queue, std::span<const std::byte> bytes) {
  if (queue.to >= 0 && !is_local(queue.to)) fail(ErrorKind::Unsupported, "send and recv work within one process only");
  const std::lock_guard lock(mutex_);
  queues_[queue].emplace_back(bytes.begin(), bytes.end());
  announce();
}

void Launch::dequeue(Queue queue, std::span<std::byte> into) {
  std::unique_lock lock(mutex_);
  std::deque<Bytes>& waiting = queues_[queue];
  await(lock, queue.from, [&] { return !waiting.empty(); });
  if (waiting.front().size() != into.size()) {
    fail(ErrorKind::Invalid, "a transfer of {} bytes arrived where {} were expected", waiting.front().size(),
         into.size());
  }
  std::ranges::copy(waiting.front(), into.begin());
  waiting.pop_front();
}

}  // namespace canter
