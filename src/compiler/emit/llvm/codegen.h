// From a procedure to machine code.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "abi/program.h"
#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

// A procedure's code, and what a step needs to know to call it.
struct CompiledProcedure {
  std::shared_ptr<const MachineCode> code;
  std::vector<Microkernel> microkernels;
  bool polls = false;
  std::vector<std::string> imports;
  int64_t tasks = 1;
  int64_t grain = 1;
  int64_t scratch_bytes = 0;
};

enum class Effort : uint8_t {
  Quick,  // For code that does too little to be worth allocating registers for.
  Full,
};

// Any number of threads may call it at once. If `listing` is given, it gets the LLVM IR.
CompiledProcedure generate_code(const Procedure& procedure, const Target& target, Effort effort,
                                const std::string& name, std::string* listing = nullptr);

// Leaves `count` more code generators ready, each of which has compiled `sample`.
void prepare_generators(const Procedure& sample, const Target& target, Effort effort, int count);

// Lays an ELF object's code and read-only data out as one image that needs no relocation.
MachineCode link_object(std::span<const char> object);

}  // namespace canter::cpu
