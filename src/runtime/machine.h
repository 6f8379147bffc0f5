// What the operating system lets this process use.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace canter {

// An environment variable's whole number, or nothing if it is unset or empty. Throws if it is not in [least, most].
std::optional<int64_t> integer_setting(const char* name, int64_t least, int64_t most);

// CANTER_THREADS if it is set, and otherwise the CPUs in the affinity mask, capped by the control group's quota.
int usable_threads();

// The whole CPUs that the control group `group` (such as "/a/b") and those above it allow, rounded up. `root` is where
// the hierarchy is mounted. Nothing if there is no quota.
std::optional<int> cpu_quota(const std::string& root, const std::string& group);
// The same for bytes of memory.
std::optional<int64_t> memory_quota(const std::string& root, const std::string& group);

// The machine's memory, capped by the control group's quota, and its swap, in bytes.
uint64_t usable_memory();

}  // namespace canter
