#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <thread>

#include "abi/serialize.h"
#include "runtime/cpu/device.h"
#include "runtime/device/memory.h"
#include "runtime/device/transfer.h"
#include "support/file.h"
#include "support/os/linux/control_groups.h"
#include "support/os/machine.h"
#include "support/thread_pool.h"
#include "testing/errors.h"

namespace canter {
namespace {

bool covers_each_task_once(int64_t tasks, int64_t grain) {
  std::vector<std::atomic<int>> visits(tasks);
  parallel_for(tasks, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  return std::ranges::all_of(visits, [](const auto& count) { return count == 1; });
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int64_t tasks : {0, 1, 2, 3, 17, 1000, 65537}) {
    for (const int64_t grain : {0, 1, 2, 7, 5000}) EXPECT_TRUE(covers_each_task_once(tasks, grain));
  }
}

TEST(ThreadPool, KeepsSmallWorkOnTheCaller) {
  const auto caller = std::this_thread::get_id();
  parallel_for(8, 8, [&](int64_t, int64_t) { EXPECT_EQ(std::this_thread::get_id(), caller); });
}

TEST(ThreadPool, ServesConcurrentAndNestedCallers) {
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int round = 0; round < 2000; ++round) {
          parallel_for(3, 1, [&](int64_t, int64_t) { wrong += covers_each_task_once(20, 1) ? 0 : 1; });
        }
      });
    }
  }
  EXPECT_EQ(wrong, 0);
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  EXPECT_TRUE(fails_with(ErrorKind::Invalid, "last task", [] {
    parallel_for(1000, 1, [](int64_t, int64_t end) {
      if (end == 1000) fail(ErrorKind::Invalid, "last task");
    });
  }));
  EXPECT_TRUE(covers_each_task_once(1000, 1));
}

TEST(ThreadPool, WorksInAForkedChild) {
  ASSERT_TRUE(covers_each_task_once(1000, 1));
  const pid_t child = fork();
  if (child == 0) _exit(covers_each_task_once(1000, 1) && Allocation(1 << 20).data() != nullptr ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Machine, TakesTheTightestQuota) {
  const std::string root = testing::TempDir() + "canter-cgroup-" + std::to_string(getpid());
  std::filesystem::create_directories(root + "/a/b");
  write_file(root + "/a/b/cpu.max", "max 100000\n");
  EXPECT_EQ(os::cpu_quota(root, "/a/b"), std::nullopt);
  write_file(root + "/a/cpu.max", "250000 100000\n");
  EXPECT_EQ(os::cpu_quota(root, "/a/b"), 3);
  write_file(root + "/cpu.cfs_quota_us", "50000\n");
  write_file(root + "/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(os::cpu_quota(root, "/a/b"), 1);
  std::filesystem::remove_all(root);
}

TEST(Machine, ReadsMemoryAndSwapQuotas) {
  const std::string root = testing::TempDir() + "canter-cgroup-" + std::to_string(getpid());
  std::filesystem::create_directories(root + "/a/b");
  const auto quota = [&] { return os::memory_quota(root, "/a/b", 9'000'000'000, 800); };
  write_file(root + "/a/b/memory.max", "max\n");
  write_file(root + "/a/b/memory.swap.max", "max\n");
  EXPECT_EQ(quota(), 9'000'000'800);
  write_file(root + "/a/memory.max", "5000000000\n");
  write_file(root + "/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(quota(), 5'000'000'800);
  write_file(root + "/a/memory.swap.max", "300\n");
  EXPECT_EQ(quota(), 5'000'000'300);
  write_file(root + "/memory.memsw.limit_in_bytes", "5000000100\n");
  EXPECT_EQ(quota(), 5'000'000'100);
  write_file(root + "/a/b/memory.swap.max", "0\n");
  EXPECT_EQ(quota(), 5'000'000'000);
  std::filesystem::remove_all(root);
}

TEST(Memory, RefusesBlocksThatFitOnlyOneAtATime) {
  const size_t size = os::usable_memory() / 5 * 3;
  const Allocation first(size);
  EXPECT_THROW(Allocation{size}, Error);
}

TEST(Memory, IsAligned) {
  for (const size_t size : {0, 1, 100, 70'000, 5'000'000}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(Allocation(size).data()) % kAlignment, 0);
  }
}

TEST(Memory, TakesNoPageFaultsWhenReused) {
  const auto faults_of_filling = [] {
    rusage before{};
    rusage after{};
    getrusage(RUSAGE_THREAD, &before);
    const Allocation memory(1 << 20);
    std::memset(memory.data(), 1, memory.size());
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_minflt - before.ru_minflt;
  };
  faults_of_filling();
  EXPECT_LT(faults_of_filling(), 8);
}

TEST(Memory, PoolDoesNotGrowWithEverLargerRequests) {
  for (size_t size = 1 << 20; size < 200 << 20; size += size / 4) Allocation{size};
  EXPECT_LE(memory_usage().pooled, memory_usage().peak + (16 << 20));
}

TEST(Memory, RefusesWhatTheMachineLacks) {
  EXPECT_TRUE(fails_with(ErrorKind::Exhausted, "out of memory", [] { Allocation{size_t{1} << 50}; }));
}

TEST(Transfer, FollowsAnyStrides) {
  const std::vector<int16_t> host = {0, 1, 2, 3, 4, 5};
  std::vector<int16_t> buffer(6);
  const auto copy = [&](int first, const Ints& strides) {
    copy_from_host({DType::I16, {2, 3}}, &host[first], strides, reinterpret_cast<std::byte*>(buffer.data()));
    return buffer;
  };
  EXPECT_EQ(copy(0, {}), host);
  EXPECT_EQ(copy(0, {2, 4}), (std::vector<int16_t>{0, 2, 4, 1, 3, 5}));
  EXPECT_EQ(copy(5, {-6, -2}), (std::vector<int16_t>{5, 4, 3, 2, 1, 0}));
  EXPECT_EQ(copy(1, {0, 2}), (std::vector<int16_t>{1, 2, 3, 1, 2, 3}));
}

// Counts up to its argument with two routines, in a loop.
Program counting_program() {
  const TensorSpec scalar{DType::I32, {}};
  const Address limit{Space::Argument};
  const Address counter{Space::Result};
  const Address going{Space::Arena};
  Program program{.name = "count", .parameters = {scalar}, .results = {scalar}, .arena_bytes = 1};
  program.constants.push_back(std::make_shared<const Bytes>(4));
  const Step less = {RoutineStep{"less", "", {counter, limit, going}, {scalar, scalar, {DType::Bool, {}}}}};
  const Step increment = {RoutineStep{"increment", "", {counter}, {scalar}}};
  program.steps = {{CopyStep{{Space::Constant}, counter, 4}}, {WhileStep{going, {less}, {increment}}}};
  return program;
}

Routine counting_routine(const RoutineStep& step) {
  if (step.name == "increment") return [](void* const* buffers) { ++*static_cast<int*>(buffers[0]); };
  return [](void* const* buffers) {
    *static_cast<bool*>(buffers[2]) = *static_cast<int*>(buffers[0]) < *static_cast<int*>(buffers[1]);
  };
}

TEST(Executable, RunsAndProfilesADeserializedLoop) {
  const auto executable = runtime::cpu_device().load(deserialize(serialize(counting_program())), counting_routine, {});
  int limit = 7;
  int counter = -1;
  Profile profile;
  executable->run(std::array<runtime::Handle, 2>{&limit, &counter}, &profile);
  EXPECT_EQ(counter, 7);
  ASSERT_EQ(profile.steps().size(), 3);
  EXPECT_EQ(profile.steps()[1].calls, 8);
  EXPECT_EQ(profile.steps()[2].calls, 7);
}

TEST(Serialize, RefusesEveryDamagedByteAndEveryCut) {
  const std::string bytes = serialize(counting_program());
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] ^= 0x10;
    EXPECT_TRUE(fails_with(ErrorKind::Invalid, "program", [&] { deserialize(damaged); }));
    EXPECT_TRUE(fails_with(ErrorKind::Invalid, "program", [&] { deserialize(bytes.substr(0, i)); }));
  }
}

}  // namespace
}  // namespace canter
