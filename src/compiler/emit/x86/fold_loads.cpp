#include "compiler/emit/x86/passes.h"

namespace canter::cpu::x86 {
namespace {

std::vector<int> count_uses(const Code& code) {
  std::vector<int> counts(code.registers.size());
  for (const BasicBlock& block : code.blocks) {
    for (const Instruction& instruction : block.instructions) {
      for (Register use : instruction.uses()) ++counts[use];
    }
  }
  return counts;
}

}  // namespace

void fold_loads(Code& code) {
  const std::vector<int> use_counts = count_uses(code);
  struct Definition {
    Instruction* instruction = nullptr;
    int epoch = 0;
  };
  std::vector<Definition> definitions(code.registers.size());
  int epoch = 0;  // A new one starts with each block, and wherever memory may change.

  const auto fold_last_input = [&](Instruction& instruction) {
    const Register input = instruction.inputs[instruction.input_count() - 1];
    const Definition& load = definitions[input];
    if (use_counts[input] != 1 || load.epoch != epoch || !instruction.fold(*load.instruction)) return false;
    load.instruction->opcode = kLabel;
    return true;
  };
  for (BasicBlock& block : code.blocks) {
    ++epoch;
    for (Instruction& instruction : block.instructions) {
      if (instruction.input_count() > 0 && !instruction.has_address() && !fold_last_input(instruction) &&
          instruction.opcode.commutes) {
        instruction.commute();
        if (!fold_last_input(instruction)) instruction.commute();
      }
      if (instruction.opcode.role == Role::Store || instruction.convention != nullptr) ++epoch;
      definitions[instruction.result] = {&instruction, epoch};
    }
    std::erase_if(block.instructions, [](const Instruction& folded) { return folded.opcode.role == Role::Label; });
  }
}

}  // namespace canter::cpu::x86
