#include "support/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cfenv>
#include <chrono>
#include <exception>
#include <map>
#include <mutex>
#include <span>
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
constexpr int64_t kChunksPerShare = 32;
constexpr int kWokenByEach = 4;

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

struct Loop;

// Each worker waits on a cache line of its own, so a loop disturbs only those that it needs. Whoever has taken a worker
// from its pool posts to it, and may take the post back until the worker starts.
struct alignas(64) Worker {
  enum State : uint8_t { kIdle, kPosted, kWorking };

  Signal state;
  Loop* loop = nullptr;
  int seat = 0;

  bool is_off_duty() {
    uint32_t seen = state.value.load(std::memory_order_acquire);
    return seen == kIdle || (seen == kPosted && state.value.compare_exchange_strong(seen, kIdle));
  }
};

// One thread's share of a loop. The caller has the first.
struct alignas(64) Seat {
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
  std::atomic<Worker*> worker = nullptr;
};

struct Loop {
  RangeFunction function;
  const void* context;
  std::span<Seat> seats;
  int64_t chunk;
  std::atomic<int> allowed = 1;  // A worker in a later seat leaves after its chunk.
  std::atomic<bool> failed = false;
  std::exception_ptr failure;

  // Works through the seat's own share and then the others', for as long as `goes_on` says so.
  template <typename Condition>
  void work(int own, const Condition& goes_on) noexcept {
    try {
      for (size_t i = 0; i < seats.size(); ++i) {
        if (!drain(seats[(own + i) % seats.size()], goes_on)) return;
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }

  // A chunk is a small part of the share, since with a short run-time length all the work may be in its first tasks.
  template <typename Condition>
  bool drain(Seat& seat, const Condition& goes_on) {
    for (int64_t begin = seat.next.load(std::memory_order_relaxed); begin < seat.end;) {
      if (failed.load(std::memory_order_relaxed) || !goes_on()) return false;
      const int64_t left = seat.end - begin;
      const int64_t size = left < 2 * chunk ? left : chunk;
      if (!seat.next.compare_exchange_weak(begin, begin + size, std::memory_order_relaxed)) continue;
      function(context, begin, begin + size);
      begin = seat.next.load(std::memory_order_relaxed);
    }
    return true;
  }

  // Waking a thread takes microseconds, so each one that starts wakes a few more.
  void wake_after(int seat) const {
    for (int next = seat * kWokenByEach + 1; next <= (seat + 1) * kWokenByEach && next < std::ssize(seats); ++next) {
      if (Worker* worker = seats[next].worker.load(std::memory_order_relaxed)) worker->state.wake();
    }
  }
};

thread_local bool is_in_loop = false;

class Pool {
 public:
  explicit Pool(int threads) : workers_(threads - 1), free_((threads - 1 + kWordBits - 1) / kWordBits) {}

  // Starts the workers. They never stop, and take no signals. If the system refuses some, the rest take their shares.
  void start() {
    try {
      for (size_t i = 0; i < workers_.size(); ++i) {
        os::start_background_thread([this, i] { serve(workers_[i]); });
        free_[i / kWordBits].bits |= uint64_t{1} << (i % kWordBits);
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  void run(int64_t tasks, int64_t grain, RangeFunction function, const void* context) {
    const int64_t count = std::min<int64_t>(grain == 0 ? tasks : (tasks + grain - 1) / grain, threads());
    const int64_t chunk = grain == 0 ? tasks : std::max(grain, tasks / count / kChunksPerShare);
    Loop loop{function, context, seats_for(tasks, count), chunk};

    is_in_loop = true;
    callers_.fetch_add(1, std::memory_order_relaxed);
    int seated = 1;
    loop.work(0, [&] {
      seated = take_fair_share(loop, seated);
      return true;
    });
    // Workers that have not started yet lose their posts, so nobody waits for one to wake up.
    for (int seat = 1; seat < seated; ++seat) {
      Worker& worker = *loop.seats[seat].worker.load(std::memory_order_relaxed);
      if (!worker.is_off_duty()) worker.state.await([](uint32_t state) { return state == Worker::kIdle; });
    }
    give_back(loop.seats.subspan(1, seated - 1));
    callers_.fetch_sub(1, std::memory_order_relaxed);
    is_in_loop = false;
    if (loop.failure) std::rethrow_exception(loop.failure);
  }

 private:
  static constexpr int kWordBits = 64;
  struct alignas(64) FreeWorkers {
    std::atomic<uint64_t> bits = 0;
  };

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  static std::span<Seat> seats_for(int64_t tasks, int64_t count) {
    thread_local std::vector<Seat> seats;
    if (std::ssize(seats) < count) seats = std::vector<Seat>(count);
    for (int64_t i = 0; i < count; ++i) {
      seats[i].next.store(tasks * i / count, std::memory_order_relaxed);
      seats[i].end = tasks * (i + 1) / count;
      seats[i].worker.store(nullptr, std::memory_order_relaxed);
    }
    return std::span(seats).first(count);
  }

  // Before each of its chunks, the caller takes or gives back workers until it has as many as each other caller may.
  // Returns how many seats are then taken.
  int take_fair_share(Loop& loop, int seated) {
    const int callers = callers_.load(std::memory_order_relaxed);
    const int allowed = std::min(static_cast<int>(loop.seats.size()), (threads() + callers - 1) / callers);
    int dismissed_from = loop.allowed.load(std::memory_order_relaxed);
    if (allowed < dismissed_from) loop.allowed.store(dismissed_from = allowed, std::memory_order_relaxed);
    int kept = seated;
    while (kept > dismissed_from && loop.seats[kept - 1].worker.load(std::memory_order_relaxed)->is_off_duty()) --kept;
    give_back(loop.seats.subspan(kept, seated - kept));
    // Seats are filled again only once all who were dismissed have left.
    if (kept > dismissed_from || kept >= allowed) return kept;
    if (allowed > dismissed_from) loop.allowed.store(allowed, std::memory_order_relaxed);
    return recruit(loop, kept, allowed);
  }

  // The lowest free workers come first, so a lone caller's seats go to the same threads every time.
  int recruit(Loop& loop, int first, int most) {
    int end = first;
    for (size_t word = 0; word < free_.size() && end < most; ++word) {
      uint64_t bits = free_[word].bits.load(std::memory_order_relaxed);
      uint64_t rest = 0;
      do {
        rest = bits;
        for (int seat = end; seat < most && rest != 0; ++seat) rest &= rest - 1;
      } while (bits != 0 && !free_[word].bits.compare_exchange_weak(bits, rest, std::memory_order_acquire));
      for (uint64_t taken = bits ^ rest; taken != 0; taken &= taken - 1)
        loop.seats[end++].worker.store(&workers_[word * kWordBits + std::countr_zero(taken)],
                                       std::memory_order_relaxed);
    }
    if (end == first) return end;
    // From the last, so that each has its post before the worker that wakes it. Plain stores overlap their cache
    // misses.
    for (int seat = end; seat-- > first;) {
      Worker& worker = *loop.seats[seat].worker.load(std::memory_order_relaxed);
      worker.loop = &loop;
      worker.seat = seat;
      worker.state.value.store(Worker::kPosted, seat == first ? std::memory_order_seq_cst : std::memory_order_release);
    }
    for (int seat = first; seat < end && (seat - 1) / kWokenByEach < first; ++seat)
      loop.seats[seat].worker.load(std::memory_order_relaxed)->state.wake();
    return end;
  }

  void give_back(std::span<Seat> seats) {
    uint64_t bits = 0;
    size_t word = 0;
    const auto flush = [&] {
      if (bits != 0) free_[word].bits.fetch_or(std::exchange(bits, 0), std::memory_order_release);
    };
    for (const Seat& seat : seats) {
      const auto index = static_cast<size_t>(seat.worker.load(std::memory_order_relaxed) - workers_.data());
      if (index / kWordBits != word) flush();
      word = index / kWordBits;
      bits |= uint64_t{1} << (index % kWordBits);
    }
    flush();
  }

  static void serve(Worker& worker) {
    os::name_this_thread("canter-worker");
    std::fesetenv(FE_DFL_ENV);
    is_in_loop = true;
    while (true) {
      uint32_t posted = worker.state.await([](uint32_t state) { return state == Worker::kPosted; });
      if (!worker.state.value.compare_exchange_strong(posted, Worker::kWorking)) continue;
      Loop& loop = *worker.loop;
      const int seat = worker.seat;
      loop.wake_after(seat);
      loop.work(seat, [&] { return seat < loop.allowed.load(std::memory_order_relaxed); });
      worker.state.value = Worker::kIdle;
      worker.state.wake();
    }
  }

  std::vector<Worker> workers_;
  std::vector<FreeWorkers> free_;
  alignas(64) std::atomic<int> callers_ = 0;  // That are in a loop.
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
  if (alone || is_in_loop) return function(context, 0, tasks);
  (own_pool != nullptr ? *own_pool : pool()).run(tasks, grain, function, context);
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
