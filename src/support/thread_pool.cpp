#include "support/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <exception>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "support/os/machine.h"
#include "support/os/process.h"
#include "support/pool_share.h"

namespace canter {
namespace {

constexpr int kSpinsBeforeYielding = 1024;
constexpr auto kTimeBeforeSleeping = std::chrono::microseconds(1000);
constexpr int64_t kChunksPerShare = 16;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

// Waits for `done` without sleeping, and gives up after a short time.
template <typename Condition>
bool spin_until(const Condition& done) {
  for (int spin = 0; spin < kSpinsBeforeYielding; ++spin) {
    if (done()) return true;
    relax();
  }
  const auto deadline = std::chrono::steady_clock::now() + kTimeBeforeSleeping;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

// A word that threads can wait on. Changing it costs a system call only when one of them is asleep.
struct Signal {
  std::atomic<uint32_t> value = 0;
  std::atomic<uint32_t> sleepers = 0;

  template <typename Condition>
  uint32_t await(const Condition& wanted) {
    uint32_t seen = 0;
    if (spin_until([&] { return wanted(seen = value.load(std::memory_order_acquire)); })) return seen;
    ++sleepers;
    while (!wanted(seen = value.load())) os::sleep_on(value, seen);
    --sleepers;
    return seen;
  }

  void wake() {
    if (sleepers.load() != 0) os::wake_all(value);
  }
};

class Pool {
 public:
  explicit Pool(int threads) : shares_(threads) {}

  // Starts the workers. They never stop, and take no signals. If the system refuses some, the rest take their shares.
  void start() {
    try {
      for (int index = 1; index < shares_.size(); ++index) os::start_background_thread([this, index] { serve(index); });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  // Returns false, having done nothing, if the workers are taken.
  bool try_run(int64_t tasks, int64_t grain, RangeFunction function, const void* context) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    const int64_t wanted = grain == 0 ? tasks : (tasks + grain - 1) / grain;
    const int64_t count = std::min<int64_t>(wanted, static_cast<int64_t>(shares_.size()));
    for (int64_t i = 0; i < count; ++i) {
      shares_[i].next.store(tasks * i / count, std::memory_order_relaxed);
      shares_[i].end = tasks * (i + 1) / count;
    }
    function_ = function;
    context_ = context;
    share_count_ = static_cast<int>(count);
    least_chunk_ = grain == 0 ? tasks : std::max(grain, tasks / count / kChunksPerShare);
    inside_.value.store(kOpen, std::memory_order_release);
    ++loops_.value;
    loops_.wake();

    work(0);
    // Workers that have not arrived yet find the loop closed, so nobody waits for one to wake up.
    if (inside_.value.fetch_sub(kOpen) != kOpen) inside_.await([](uint32_t workers) { return workers == 0; });
    std::exception_ptr failure;
    if (failed_.load(std::memory_order_relaxed)) {
      failure = std::exchange(failure_, nullptr);
      failed_ = false;
    }
    taken_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  static constexpr uint32_t kOpen = 1U << 31;

  struct alignas(64) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  void serve(int index) {
    os::name_this_thread("canter-worker");
    std::fesetenv(FE_DFL_ENV);
    for (uint32_t last = 0;;) {
      last = loops_.await([last](uint32_t loop) { return loop != last; });
      uint32_t state = kOpen;
      while ((state & kOpen) != 0 && !inside_.value.compare_exchange_weak(state, state + 1)) {
      }
      if ((state & kOpen) == 0) continue;
      if (index < share_count_) work(index);
      if (--inside_.value == 0) inside_.wake();
    }
  }

  void work(int own) noexcept {
    try {
      for (int i = 0; i < share_count_; ++i) drain(shares_[(own + i) % share_count_]);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  // Claims ever smaller chunks, so that calls are few and the threads still finish together. None is a large part of
  // the share, since with a short run-time length all the work may be in its first tasks.
  void drain(Share& share) {
    int64_t begin = share.next.load(std::memory_order_relaxed);
    while (begin < share.end && !failed_.load(std::memory_order_relaxed)) {
      const int64_t left = share.end - begin;
      const int64_t size =
          left < 2 * least_chunk_ ? left : std::max(least_chunk_, std::min(left / 3, 2 * least_chunk_));
      if (!share.next.compare_exchange_weak(begin, begin + size, std::memory_order_relaxed)) continue;
      function_(context_, begin, begin + size);
      begin = share.next.load(std::memory_order_relaxed);
    }
  }

  alignas(64) Signal loops_;  // Counts the loops started. The current loop's description shares its cache line.
  RangeFunction function_ = nullptr;
  const void* context_ = nullptr;
  int64_t least_chunk_ = 1;
  int share_count_ = 0;
  std::atomic<bool> failed_ = false;
  std::vector<Share> shares_;

  alignas(64) Signal inside_;  // kOpen while workers may join, plus the number that have.
  alignas(64) std::atomic<bool> taken_ = false;
  std::exception_ptr failure_;
};

std::atomic<Pool*> the_pool = nullptr;

// The smaller pools that no PoolShare has at present, by their sizes.
struct SparePools {
  std::mutex mutex;
  std::multimap<int, Pool*> pools;
};
SparePools* spare_pools = new SparePools;

thread_local int own_threads = 0;  // Of this thread's PoolShare, if it has one.
thread_local Pool* own_pool = nullptr;

// A forked child has none of the workers, so it abandons the pools and makes its own.
void abandon_pools() {
  the_pool = nullptr;
  spare_pools = new SparePools;
}
const bool kHandlesForks = os::on_fork({.in_child = abandon_pools});

Pool& pool() {
  Pool* existing = the_pool.load(std::memory_order_acquire);
  if (existing != nullptr) return *existing;
  auto fresh = std::make_unique<Pool>(thread_count());
  if (!the_pool.compare_exchange_strong(existing, fresh.get())) return *existing;
  fresh->start();
  return *fresh.release();
}

}  // namespace

int thread_count() {
  static const int count = os::usable_threads();
  return count;
}

void run_in_parallel(int64_t tasks, int64_t grain, RangeFunction function, const void* context) {
  const bool alone = (own_threads != 0 ? own_threads : thread_count()) == 1;
  if (alone || !(own_pool != nullptr ? *own_pool : pool()).try_run(tasks, grain, function, context)) {
    function(context, 0, tasks);
  }
}

PoolShare::PoolShare(int threads) {
  if (threads > 1 && threads < thread_count()) {
    const std::lock_guard lock(spare_pools->mutex);
    const auto spare = spare_pools->pools.extract(threads);
    own_pool = spare ? spare.mapped() : new Pool(threads);
    if (!spare) own_pool->start();
  }
  own_threads = threads;
}

PoolShare::~PoolShare() {
  const std::lock_guard lock(spare_pools->mutex);
  if (own_pool != nullptr) spare_pools->pools.emplace(own_threads, std::exchange(own_pool, nullptr));
  own_threads = 0;
}

}  // namespace canter
