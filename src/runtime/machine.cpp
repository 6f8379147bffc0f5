#include "runtime/machine.h"

#include <sched.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "support/error.h"

namespace canter {
namespace {

constexpr int kMostThreads = 1024;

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

std::optional<int64_t> memory_limit_in(const std::string& folder) {
  int64_t bytes = 0;
  if (std::ifstream unified(folder + "/memory.max"); unified) {
    unified >> bytes;
  } else {
    std::ifstream(folder + "/memory.limit_in_bytes") >> bytes;
  }
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

// The least that `group` and those above it allow.
template <typename Number>
std::optional<Number> tightest(const std::string& root, std::string group,
                               std::optional<Number> (*limit_in)(const std::string&)) {
  std::optional<Number> least;
  while (true) {
    if (const auto limit = limit_in(root + group)) least = std::min(*limit, least.value_or(*limit));
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return least;
    group.resize(slash);
  }
}

// Each line of /proc/self/cgroup is "id:controllers:path", with no controllers in the unified hierarchy.
template <typename Number>
std::optional<Number> own_limit(const std::string& controller,
                                std::optional<Number> (*limit_of)(const std::string&, const std::string&)) {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    if (const auto limit = limit_of("/sys/fs/cgroup/" + controllers, line.substr(second + 1))) return limit;
  }
  return std::nullopt;
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root, const std::string& group) {
  return tightest(root, group, quota_in);
}

std::optional<int64_t> memory_quota(const std::string& root, const std::string& group) {
  return tightest(root, group, memory_limit_in);
}

std::optional<int64_t> integer_setting(const char* name, int64_t least, int64_t most) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == 0) return std::nullopt;
  char* end = nullptr;
  const int64_t value = std::strtoll(text, &end, 10);
  if (*end != 0 || value < least || value > most) {
    fail(ErrorKind::Invalid, "{} is '{}'; it must be a whole number from {} to {}", name, text, least, most);
  }
  return value;
}

int usable_threads() {
  if (const auto count = integer_setting("CANTER_THREADS", 1, kMostThreads)) return static_cast<int>(*count);
  cpu_set_t mask;
  const int cpus = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : get_nprocs();
  return std::clamp(cpus, 1, own_limit("cpu", cpu_quota).value_or(kMostThreads));
}

uint64_t usable_memory() {
  static const uint64_t bytes = [] {
    const uint64_t quota = own_limit("memory", memory_quota).value_or(INT64_MAX);
    struct sysinfo system{};
    if (sysinfo(&system) != 0) return quota;
    return std::min(uint64_t{system.totalram} * system.mem_unit, quota) + uint64_t{system.totalswap} * system.mem_unit;
  }();
  return bytes;
}

}  // namespace canter
