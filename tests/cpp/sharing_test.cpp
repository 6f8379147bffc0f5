// How threads are divided among loops and kernels. The pool here has 8, unless CANTER_THREADS is set.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "runtime/cpu/wave.h"
#include "support/thread_pool.h"

namespace canter {
namespace {

using namespace std::chrono_literals;

const bool kHasThreads = setenv("CANTER_THREADS", "8", /*overwrite=*/0) == 0;

// How often each worker has gone to sleep, and how many are asleep now.
struct Workers {
  std::vector<int64_t> sleeps;
  int asleep = 0;
};

Workers look_at_workers() {
  Workers workers;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(task.path() / "status");
    std::string line;
    if (!std::getline(status, line) || !line.ends_with("canter-worker")) continue;
    while (std::getline(status, line)) {
      if (line.starts_with("State:\tS")) ++workers.asleep;
      if (line.starts_with("voluntary_ctxt_switches:")) workers.sleeps.push_back(std::stoll(line.substr(24)));
    }
  }
  return workers;
}

Workers once_all_sleep() {
  while (true) {
    std::this_thread::sleep_for(20ms);
    Workers workers = look_at_workers();
    if (workers.asleep == std::ssize(workers.sleeps) && workers.asleep >= thread_count() - 1) return workers;
  }
}

// A loop in which every share waits for all the others to start.
void meet(int threads) {
  std::atomic<int> arrived = 0;
  parallel_for(threads, 1, [&](int64_t, int64_t) {
    for (++arrived; arrived < threads;) std::this_thread::sleep_for(100us);
  });
}

TEST(Sharing, OnlyWorkersWithAShareAreWoken) {
  if (thread_count() < 4) GTEST_SKIP() << "CANTER_THREADS is under 4";
  meet(thread_count());
  const Workers before = once_all_sleep();
  meet(3);
  const Workers after = once_all_sleep();
  int woken = 0;
  for (size_t i = 0; i < before.sleeps.size(); ++i) woken += after.sleeps.at(i) != before.sleeps[i] ? 1 : 0;
  EXPECT_EQ(woken, 2);
}

TEST(Sharing, ALateCallerGetsHalfOfTheThreads) {
  if (thread_count() < 4 || thread_count() % 2 != 0) GTEST_SKIP() << "CANTER_THREADS is odd or under 4";
  // Each loop's chunks end only when they are let go, so the threads in them can be counted.
  struct Gate {
    std::atomic<int> inside = 0;
    std::atomic<int> round = 0;
    std::atomic<bool> is_open = false;

    void run() {
      parallel_for(int64_t{16} * thread_count(), 1, [this](int64_t, int64_t) {
        const int entered = round;
        for (++inside; round == entered && !is_open;) std::this_thread::sleep_for(100us);
        --inside;
      });
    }
    // Lets every chunk end, a few times at most, until so many threads are in the next ones.
    bool settles_at(int threads) {
      for (int tries = 0; tries < 6; ++tries, ++round) {
        for (int wait = 0; wait < 100 << tries; ++wait) {
          std::this_thread::sleep_for(200us);
          if (inside == threads) return true;
        }
      }
      return false;
    }
  } first, second;

  const std::jthread early([&] { first.run(); });
  EXPECT_TRUE(first.settles_at(thread_count()));
  const std::jthread late([&] { second.run(); });
  EXPECT_TRUE(second.settles_at(1));
  EXPECT_TRUE(first.settles_at(thread_count() / 2));
  ++first.round;  // Its caller gives back the workers that have left.
  EXPECT_TRUE(second.settles_at(thread_count() / 2));
  first.is_open = second.is_open = true;
}

KernelStep kernel_of(int64_t tasks, int64_t grain, double threads_worth) {
  return {.tasks = tasks, .grain = grain, .operations = static_cast<int64_t>(threads_worth * kOperationsPerThread)};
}

runtime::WaveLayout layout_of(const std::vector<KernelStep>& kernels, int threads) {
  std::vector<const KernelStep*> members;
  for (const KernelStep& kernel : kernels) members.push_back(&kernel);
  return runtime::lay_out_wave(members, threads);
}

TEST(Wave, RunsEachTaskOnce) {
  const std::vector kinds = {kernel_of(1, 1, 0.01),   kernel_of(1, 1, 900),  kernel_of(7, 1, 70),
                             kernel_of(9, 0, 50),     kernel_of(100, 30, 3), kernel_of(999, 2, 500),
                             kernel_of(4096, 1, 1e6), kernel_of(0, 1, 0)};
  for (const int threads : {2, 3, 16, 64}) {
    for (unsigned chosen = 0; chosen < 1U << kinds.size(); ++chosen) {
      std::vector<KernelStep> kernels;
      for (size_t i = 0; i < 2 * kinds.size(); ++i) {
        if ((chosen >> (i % kinds.size()) & 1U) != 0) kernels.push_back(kinds[i % kinds.size()]);
      }
      const runtime::WaveLayout layout = layout_of(kernels, threads);
      std::multiset<size_t> members(layout.alone.begin(), layout.alone.end());
      for (const auto& part : layout.parts) {
        members.insert(part.member);
        EXPECT_EQ(part.tasks_before(0), 0);
        EXPECT_EQ(part.tasks_before(layout.units), kernels[part.member].tasks);
        for (int64_t unit = 0; unit < layout.units; ++unit)
          ASSERT_LE(part.tasks_before(unit), part.tasks_before(unit + 1));
      }
      for (size_t i = 0; i < kernels.size(); ++i) EXPECT_EQ(members.count(i), 1);
    }
  }
}

TEST(Wave, NarrowKernelsGetThreadsOfTheirOwn) {
  const auto layout = layout_of({kernel_of(14, 1, 100), kernel_of(2, 1, 14), kernel_of(1, 1, 7)}, 64);
  EXPECT_EQ(layout.units, 17);
  for (int64_t unit = 0; unit < layout.units; ++unit) {
    int64_t tasks = 0;
    for (const auto& part : layout.parts) tasks += part.tasks_before(unit + 1) - part.tasks_before(unit);
    EXPECT_EQ(tasks, 1);
  }
}

TEST(Wave, TinyKernelsStayOnTheCallerAndLongOnesRunAlone) {
  EXPECT_EQ(layout_of(std::vector(10, kernel_of(1, 1, 0.1)), 64).units, 0);
  EXPECT_EQ(layout_of(std::vector(3, kernel_of(4096, 1, 1e6)), 64).units, 0);
}

}  // namespace
}  // namespace canter
