// What the operating system lets this process use.
#pragma once

#include <cstdint>
#include <optional>

namespace canter::os {

constexpr int kMostThreads = 1024;

int online_cpus();

// The size of one core's second-level cache, if the system tells it.
std::optional<int64_t> l2_cache_bytes();

// On AArch64: whether the CPU has the feature at this bit of Linux's AT_HWCAP, or from 64 on, of AT_HWCAP2.
bool has_arm_capability(int bit);

// Asks for the use of AMX's tile registers, for the whole process. The system refuses on a CPU that has none, or if a
// thread's signal stack is too small to hold them.
bool request_tile_registers();

// CANTER_THREADS if it is set, and otherwise the CPUs in the affinity mask, capped by the control group's quota.
// Under `ulimit -v` or `ulimit -d`, no more than there is room for.
int usable_threads();

// The machine's memory and swap in bytes, capped by the control group's quotas and by `ulimit -v` and `-d`.
uint64_t usable_memory();

}  // namespace canter::os
