// CPUs as LLVM knows them.
#pragma once

#include <string>
#include <vector>

#include "compiler/target/target.h"

namespace canter::cpu {

// The CPU that LLVM calls `name`, or this machine's if that is empty.
Target cpu_target(const std::string& name);

// Every feature that LLVM may use for the target, by its names, sorted.
std::vector<std::string> enabled_features(const Target& target);

}  // namespace canter::cpu
