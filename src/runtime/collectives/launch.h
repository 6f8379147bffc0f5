// One run of a program on several devices. Each device of this process is a thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <vector>

#include "abi/program.h"
#include "runtime/collectives/peers.h"

namespace canter {

class Launch {
 public:
  // Device d is in process `processes[d]`. This one is `process`. `peers` is connected to the rest, or is null if no
  // exchange will need it.
  Launch(std::vector<int> processes, int process, Peers* peers);

  // Calls `work(device)` for each device of this process, all at once, and shares the worker threads among them. The
  // first error stops the others and is thrown here. Devices that can only wait for each other for ever get one too.
  void run(const std::function<void(int device)>& work);

  // The launch and the device that this thread works for. Throws if there is none.
  struct Place {
    Launch* launch;
    int device;
  };
  static Place current();
  int device_count() const { return static_cast<int>(processes_.size()); }

  struct Transfer {
    int device;  // The other end.
    std::byte* data;
    size_t size;
  };
  // Returns when what `device` receives is in place, and what it sends has been taken. One of each at most has the same
  // other end.
  void exchange(int device, std::span<const Transfer> sends, std::span<const Transfer> receives);

  // Queues are within this process. The ends are devices, or -1 for a queue that all share.
  struct Queue {
    int64_t channel;
    int from = -1;
    int to = -1;
    auto operator<=>(const Queue&) const = default;
  };
  void enqueue(Queue queue, std::span<const std::byte> bytes);
  void dequeue(Queue queue, std::span<std::byte> into);

 private:
  struct Offer {
    const Transfer* transfer = nullptr;
    bool is_being_read = false;
  };

  bool is_local(int device) const { return processes_[device] == process_; }
  Offer& offer(int from, int to) { return offers_[places_[from] * local_.size() + places_[to]]; }
  void work_as(int device, const std::function<void(int)>& work) noexcept;
  void exchange_locally(int device, std::span<const Transfer> sends, std::span<const Transfer> receives);
  void take(std::unique_lock<std::mutex>& lock, int device, const Transfer& receive);
  void withdraw(std::unique_lock<std::mutex>& lock, int device);
  // Waits until `ready`, or throws. `awaited` is the device that could make it so, or -1.
  void await(std::unique_lock<std::mutex>& lock, int awaited, const std::function<bool()>& ready);
  void announce();
  void stop(std::exception_ptr cause);

  std::vector<int> processes_;
  int process_;
  Peers* peers_;
  std::vector<int> local_;
  std::vector<size_t> places_;  // Of each device in `local_`.
  std::atomic<uint8_t> stopped_ = 0;

  std::mutex mutex_;  // For all that follows.
  std::condition_variable changed_;
  std::condition_variable finished_;
  uint64_t changes_ = 0;
  int running_ = 0;
  int stuck_ = 0;  // How many have found nothing to do since the last change.
  std::exception_ptr failure_;
  std::vector<Offer> offers_;
  std::map<Queue, std::deque<Bytes>> queues_;
};

}  // namespace canter
