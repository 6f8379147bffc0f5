// From instructions on virtual registers to bytes.
#pragma once

#include "abi/program.h"
#include "compiler/emit/x86/code.h"

namespace canter::cpu::x86 {

// Makes a load whose one use is in the same block an operand of that instruction.
void fold_loads(Code& code);

// The whole function, with its labels, jumps, prologue and epilogue. What is spilled enlarges the code's frame.
std::vector<Instruction> allocate_registers(Code& code);

// The instructions, and after them the constants.
MachineCode encode(const std::vector<Instruction>& instructions, const std::vector<uint8_t>& constants);

}  // namespace canter::cpu::x86
