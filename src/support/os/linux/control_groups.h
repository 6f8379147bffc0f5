// The limits that Linux's control groups set.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace canter::os {

// The whole CPUs that the control group `group` (such as "/a/b") and those above it allow, rounded up. `root` is where
// the hierarchy is mounted. Nothing if there is no quota.
std::optional<int> cpu_quota(const std::string& root, const std::string& group);
// How much of the machine's `ram` and `swap` together those groups allow, in bytes.
uint64_t memory_quota(const std::string& root, const std::string& group, uint64_t ram, uint64_t swap);

}  // namespace canter::os
