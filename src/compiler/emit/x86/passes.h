// From instructions on virtual registers to bytes.
#pragma once

#include "abi/program.h"
#include "compiler/emit/x86/code.h"

namespace canter::cpu::x86 {

// Joins pairs of instructions: a load and its use, arithmetic and a select, a comparison and a mask, and bitwise ops.
void combine(Code& code);

// A value that is copied to or from a variable gives way to it, if all its uses come before that changes. So the two
// need one register between them.
void propagate_copies(Code& code);

// The whole function, with its labels, jumps, prologue and epilogue. What is spilled enlarges the code's frame.
std::vector<Instruction> allocate_registers(Code& code);

// The instructions, and after them the constants.
MachineCode encode(const std::vector<Instruction>& instructions, const std::vector<uint8_t>& constants);

}  // namespace canter::cpu::x86
