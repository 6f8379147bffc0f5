#include "support/os/machine.h"

#include <sys/sysctl.h>

#include <algorithm>

#include "support/settings.h"

namespace canter::os {
namespace {

// A value of 4 bytes fills the low half.
std::optional<int64_t> system_value(const char* name) {
  int64_t value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? std::optional(value) : std::nullopt;
}

struct Capability {
  int bit;
  const char* name;
};

constexpr Capability kCapabilities[] = {
    {1, "hw.optional.neon"},
    {10, "hw.optional.arm.FEAT_FP16"},
    {12, "hw.optional.arm.FEAT_RDM"},
    {14, "hw.optional.arm.FEAT_FCMA"},
    {17, "hw.optional.arm.FEAT_SHA3"},
    {20, "hw.optional.arm.FEAT_DotProd"},
    {23, "hw.optional.arm.FEAT_FHM"},
    {64 + 8, "hw.optional.arm.FEAT_FRINTTS"},
    {64 + 13, "hw.optional.arm.FEAT_I8MM"},
    {64 + 14, "hw.optional.arm.FEAT_BF16"},
    {64 + 34, "hw.optional.arm.FEAT_CSSC"},
};

}  // namespace

int online_cpus() { return static_cast<int>(system_value("hw.activecpu").value_or(1)); }

std::optional<int64_t> l2_cache_bytes() {
  const auto shared = system_value("hw.perflevel0.l2cachesize");
  const auto cores = system_value("hw.perflevel0.cpusperl2");
  return shared && cores > 0 ? std::optional(*shared / *cores) : std::nullopt;
}

bool has_arm_capability(int bit) {
  const auto* found = std::ranges::find(kCapabilities, bit, &Capability::bit);
  return found != std::end(kCapabilities) && system_value(found->name) == 1;
}

bool request_tile_registers() { return false; }

// The performance cores: an even share of a kernel would keep them waiting for the efficient ones.
int usable_threads() {
  const int64_t cores = system_value("hw.perflevel0.logicalcpu").value_or(online_cpus());
  return static_cast<int>(integer_setting("CANTER_THREADS", 1, kMostThreads).value_or(cores));
}

// Swap files are made as they are needed, so the system has no figure for them. They get as much again.
uint64_t usable_memory() {
  static const uint64_t bytes = uint64_t{2} * system_value("hw.memsize").value_or(INT64_MAX);
  return bytes;
}

}  // namespace canter::os
