// CPUs as LLVM knows them.
#pragma once

#include <string>
#include <vector>

#include "compiler/target/target.h"

namespace canter::cpu {

// The CPU that LLVM calls `name`, or this machine's if that is empty or "native". Each "+feature" after it adds one of
// LLVM's features, and each "+nofeature" takes one away.
Target cpu_target(const std::string& name);

// Every feature that LLVM may use for the target, by its names, sorted.
std::vector<std::string> enabled_features(const Target& target);

// The options that Canter sets and this LLVM lacks. Code is still right without them, but slower to compile.
std::vector<std::string> unknown_llvm_options();

}  // namespace canter::cpu
