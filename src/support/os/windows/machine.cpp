#include "support/os/machine.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "support/os/windows/api.h"
#include "support/settings.h"

namespace canter::os {

int online_cpus() { return static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)); }

std::optional<int64_t> l2_cache_bytes() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (GetLogicalProcessorInformation(parts.data(), &bytes) == 0) return std::nullopt;
  for (const auto& part : parts) {
    if (part.Relationship == RelationCache && part.Cache.Level == 2) return part.Cache.Size;
  }
  return std::nullopt;
}

bool has_arm_capability(int /*bit*/) { return false; }

// Windows gives a thread the registers when it first uses them.
bool request_tile_registers() {
  constexpr DWORD64 kTileData = DWORD64{1} << 18;
  return (GetEnabledXStateFeatures() & kTileData) != 0;
}

// A process with no mask of its own may use every group of 64 CPUs.
int usable_threads() {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  const bool is_confined = GetProcessAffinityMask(GetCurrentProcess(), &own, &all) != 0 && own != all;
  const int cpus = std::clamp(is_confined ? std::popcount(own) : online_cpus(), 1, kMostThreads);
  return static_cast<int>(integer_setting("CANTER_THREADS", 1, kMostThreads).value_or(cpus));
}

uint64_t usable_memory() {
  static const uint64_t bytes = [] {
    MEMORYSTATUSEX status{.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) != 0 ? status.ullTotalPageFile : INT64_MAX;
  }();
  return bytes;
}

}  // namespace canter::os
