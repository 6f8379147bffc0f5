// Canter's own code generator, for x86-64 with AVX-512. The loop IR is already vectorised, unrolled and hoisted, so all
// that is left is to choose instructions and registers.
#pragma once

#include <optional>
#include <string>

#include "abi/program.h"
#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu::x86 {

// Whether the target's code comes from here: its CPU suits, and the override "emit.llvm" is not 1.
bool generates_for(const Target& target);

struct Generated {
  std::optional<MachineCode> code;
  std::vector<std::string> imports;  // The C functions that it calls.
  std::string declined;              // If there is no code: what the procedure has that is left to LLVM.
};

// Any number of threads may call it at once.
Generated generate(const Procedure& procedure, const Target& target);

}  // namespace canter::cpu::x86
