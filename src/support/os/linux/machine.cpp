#include "support/os/machine.h"

#include <pthread.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "support/os/linux/control_groups.h"
#include "support/os/memory.h"
#include "support/settings.h"

namespace canter::os {
namespace {

std::optional<int> quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream unified(folder + "/cpu.max"); unified) {
    unified >> quota >> period;  // "max" reads as 0.
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota + period - 1) / period, kMostThreads));
}

// Nothing if the file is missing, or says "max".
std::optional<uint64_t> number_in(const std::string& path) {
  uint64_t number = 0;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

// The folders of `group` and of those above it.
std::vector<std::string> ancestry(const std::string& root, std::string group) {
  std::vector<std::string> folders = {root + group};
  for (size_t slash = group.rfind('/'); slash != std::string::npos; slash = group.rfind('/')) {
    group.resize(slash);
    folders.push_back(root + group);
  }
  return folders;
}

struct ControlGroup {
  std::string root;
  std::string path;
};

// Each line of /proc/self/cgroup is "id:controllers:path", with no controllers in the unified hierarchy.
std::vector<ControlGroup> own_groups(const std::string& controller) {
  std::vector<ControlGroup> groups;
  std::ifstream lines("/proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    groups.push_back({"/sys/fs/cgroup/" + controllers, line.substr(second + 1)});
  }
  return groups;
}

// RLIM_INFINITY is the largest number.
uint64_t resource_limit(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

uint64_t thread_stack_bytes() {
  size_t bytes = 0;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_destroy(&attributes);
  return bytes;
}

// The C library ends the process if a thread that has started then finds no memory for its thread-local variables. So
// workers may take only half of what the process's limits have left.
int threads_with_room() {
  constexpr uint64_t kArenaBytes = uint64_t{64} << 20;  // The addresses that glibc's malloc reserves for a thread.
  constexpr uint64_t kHeapBytes = uint64_t{8} << 20;    // An allowance for what a thread allocates to compile.
  uint64_t mapped_pages = 0;
  uint64_t data_pages = 0;
  uint64_t skipped = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> skipped >> skipped >> skipped >> skipped >> data_pages;
  const auto workers_within = [](int resource, uint64_t used_pages, uint64_t worker_bytes) {
    const uint64_t limit = resource_limit(resource);
    const uint64_t used = std::min<uint64_t>(used_pages * page_bytes(), limit);
    return (limit - used) / 2 / worker_bytes;
  };
  const uint64_t workers = std::min(workers_within(RLIMIT_AS, mapped_pages, thread_stack_bytes() + kArenaBytes),
                                    workers_within(RLIMIT_DATA, data_pages, thread_stack_bytes() + kHeapBytes));
  return static_cast<int>(std::min<uint64_t>(workers + 1, kMostThreads));
}

int wanted_threads() {
  if (const auto count = integer_setting("CANTER_THREADS", 1, kMostThreads)) return static_cast<int>(*count);
  cpu_set_t mask;
  int cpus = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : online_cpus();
  for (const auto& [root, group] : own_groups("cpu")) cpus = std::min(cpus, cpu_quota(root, group).value_or(cpus));
  return std::max(cpus, 1);
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root, const std::string& group) {
  std::optional<int> least;
  for (const std::string& folder : ancestry(root, group)) {
    if (const auto quota = quota_in(folder)) least = std::min(*quota, least.value_or(*quota));
  }
  return least;
}

uint64_t memory_quota(const std::string& root, const std::string& group, uint64_t ram, uint64_t swap) {
  uint64_t both = ram + swap;
  for (const std::string& folder : ancestry(root, group)) {
    const auto cap = [&](uint64_t& bytes, const char* file) {
      bytes = std::min(bytes, number_in(folder + file).value_or(bytes));
    };
    cap(ram, "/memory.max");
    cap(swap, "/memory.swap.max");
    // Version 1 of control groups has no limit for swap alone.
    cap(ram, "/memory.limit_in_bytes");
    cap(both, "/memory.memsw.limit_in_bytes");
  }
  return std::min(ram + swap, both);
}

int online_cpus() { return get_nprocs(); }

std::optional<int64_t> l2_cache_bytes() {
  const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

bool request_tile_registers() {
#ifdef __x86_64__
  constexpr long kRequestPermission = 0x1023, kTileData = 18;  // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

bool has_arm_capability(int bit) { return (getauxval(bit < 64 ? AT_HWCAP : AT_HWCAP2) >> bit % 64 & 1) != 0; }

int usable_threads() { return std::min(wanted_threads(), threads_with_room()); }

uint64_t usable_memory() {
  static const uint64_t bytes = [] {
    struct sysinfo system{};
    const uint64_t ram = sysinfo(&system) == 0 ? uint64_t{system.totalram} * system.mem_unit : INT64_MAX;
    const uint64_t swap = uint64_t{system.totalswap} * system.mem_unit;
    uint64_t least = std::min({ram + swap, resource_limit(RLIMIT_AS), resource_limit(RLIMIT_DATA)});
    for (const auto& [root, group] : own_groups("memory"))
      least = std::min(least, memory_quota(root, group, ram, swap));
    return least;
  }();
  return bytes;
}

}  // namespace canter::os
