// What this machine's CPU can run, found without LLVM but in its words.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace canter::bundle {

constexpr std::string_view kX86 = "x86-64";
constexpr std::string_view kArm = "aarch64";
#ifdef __x86_64__
constexpr std::string_view kHostTarget = kX86;
#else
constexpr std::string_view kHostTarget = kArm;
#endif

// All of AMX depends on this feature. Code that has it runs only after may_use_tiles() and a probe (probe.h).
constexpr std::string_view kAmx = "amx-tile";

// Whether generated code may use instructions of this feature. The rest, such as AES, are no reason to refuse a file.
bool is_used_by_code(std::string_view target, std::string_view feature);

// Those of them that the CPU has and the system has turned on.
const std::vector<std::string>& host_features();

}  // namespace canter::bundle
