#include "abi/program_cache.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "support/file.h"

namespace canter {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kCapacity = 1 << 20;

class ProgramCacheTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root); }

  static Program program(const std::string& name, size_t bytes = 6000) {
    return {.name = name, .annex = std::string(bytes, 'x')};
  }
  static std::string key(int number) { return ProgramCache::key({std::to_string(number)}); }

  static pid_t in_child(const std::function<bool()>& work) {
    const pid_t child = fork();
    if (child == 0) _exit(work() ? 0 : 1);
    return child;
  }
  static bool succeeds(pid_t child) {
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
  }

  const std::string root = testing::TempDir() + "canter-cache-" + std::to_string(getpid());
  const std::string folder = root + "/nested";
  const ProgramCache cache{folder, kCapacity};
};

TEST_F(ProgramCacheTest, FindsWhatWasStoredUnderTheSameInputs) {
  cache.store(ProgramCache::key({"ab", "c"}), program("first"));
  EXPECT_EQ(cache.find(ProgramCache::key({"ab", "c"})).value().name, "first");
  EXPECT_FALSE(cache.find(ProgramCache::key({"a", "bc"})));
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
}

TEST_F(ProgramCacheTest, ADamagedEntryIsAMissAndIsReplaced) {
  cache.store(key(0), program("first"));
  fs::resize_file(folder + '/' + key(0), 3000);
  EXPECT_FALSE(cache.find(key(0)));
  cache.store(key(0), program("second"));
  EXPECT_EQ(cache.find(key(0)).value().name, "second");
}

TEST_F(ProgramCacheTest, StaysWithinItsCapacityAndKeepsWhatIsUsed) {
  cache.store(key(0), program("favourite"));
  write_file(folder + "/notes.txt", "not ours");
  for (int i = 1; i < 1000; ++i) {
    cache.store(key(i), program("other"));
    ASSERT_TRUE(cache.find(key(0)));
  }
  uint64_t total = 0;
  for (const auto& file : fs::directory_iterator(folder)) total += file.file_size();
  EXPECT_LE(total, kCapacity);
  EXPECT_TRUE(fs::exists(folder + "/notes.txt"));
  cache.store(key(-1), program("huge", kCapacity / 4));
  EXPECT_FALSE(cache.find(key(-1)));
}

TEST_F(ProgramCacheTest, AFolderThatCannotBeWrittenHoldsNothing) {
  fs::create_directories(root);
  write_file(folder, "a file is in the way");
  cache.store(key(0), program("first"));
  EXPECT_FALSE(cache.find(key(0)));
}

TEST_F(ProgramCacheTest, AFullDiskLeavesNoPartialEntry) {
  EXPECT_TRUE(succeeds(in_child([&] {
    const rlimit little = {1000, 1000};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &little);
    cache.store(key(0), program("first"));
    return fs::is_empty(folder);
  })));
}

TEST_F(ProgramCacheTest, ProcessesThatRaceAlwaysSeeWholeEntries) {
  std::vector<pid_t> children(4);
  for (pid_t& child : children) {
    child = in_child([&] {
      for (int round = 0; round < 200; ++round) {
        cache.store(key(round % 3), program("shared", 50'000));
        if (!cache.find(key(round % 3))) return false;
      }
      return true;
    });
  }
  for (const pid_t child : children) EXPECT_TRUE(succeeds(child));
}

}  // namespace
}  // namespace canter
