// The compiler's front door.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "runtime/program.h"

namespace canter {

struct CompileOptions {
  std::string entry = "main";
  // For programs with dynamic shapes: each argument's Type, or its Literal where it may be a size.
  std::vector<Attribute> arguments;
  // An LLVM CPU name such as "x86-64-v3". Empty means CANTER_CPU if that is set, and otherwise this machine.
  std::string cpu;
};

// Compiles a verified module for a CPU. Any number of threads may call it at once.
Program compile(Module module, const CompileOptions& options = {});

// Readies the compiler on a thread of its own, for a host that will compile soon but is busy with other things now.
// Only the first call does anything. Forking and exiting wait for that thread.
void start_warming_up();

// Names this build of the compiler and the CPU that it compiles for by default. Caches key on it.
std::string compiler_identity();

}  // namespace canter
