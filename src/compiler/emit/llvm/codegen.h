// From a procedure to machine code, through LLVM.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "abi/program.h"
#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

enum class Effort : uint8_t {
  Quick,  // For code that does too little to be worth allocating registers for.
  Full,
};

// Any number of threads may call it at once. `imports` gets the C functions that the code calls, and `listing`, if it
// is given, the LLVM IR.
MachineCode generate_with_llvm(const Procedure& procedure, const Target& target, Effort effort,
                               std::vector<std::string>& imports, std::string* listing);

// Leaves `count` more code generators ready, each of which has compiled `sample`.
void prepare_generators(const Procedure& sample, const Target& target, Effort effort, int count);

// Lays an ELF object's code and read-only data out as one image that needs no relocation.
MachineCode link_object(std::span<const char> object);

}  // namespace canter::cpu
