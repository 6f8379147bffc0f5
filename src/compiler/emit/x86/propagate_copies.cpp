#include <algorithm>

#include "compiler/emit/x86/passes.h"

namespace canter::cpu::x86 {
namespace {

// Instructions are numbered in the order of their blocks.
struct Positions {
  explicit Positions(const Code& code) : last_uses(code.registers.size()), writes(code.registers.size()) {
    int position = 0;
    for (const BasicBlock& block : code.blocks) {
      for (const Instruction& instruction : block.instructions) {
        for (Register use : instruction.uses()) last_uses[use] = position;
        if (code.registers[instruction.result].is_variable) writes[instruction.result].push_back(position);
        ++position;
      }
    }
  }

  std::vector<int> last_uses;
  std::vector<std::vector<int>> writes;  // Of each variable.
};

}  // namespace

void propagate_copies(Code& code) {
  const Positions positions(code);
  std::vector<Register> stand_ins(code.registers.size());
  std::vector<const BasicBlock*> homes(code.registers.size());
  int position = 0;
  for (BasicBlock& block : code.blocks) {
    const int last = position + static_cast<int>(block.instructions.size()) - 1;
    for (Instruction& instruction : block.instructions) {
      instruction.for_each_use([&](Register& use) { use = stand_ins[use] != kNoRegister ? stand_ins[use] : use; });
      homes[instruction.result] = &block;
      if (instruction.opcode.role == Role::Copy) {
        const bool writes_variable = code.registers[instruction.result].is_variable;
        const Register variable = writes_variable ? instruction.result : instruction.inputs[0];
        const Register value = writes_variable ? instruction.inputs[0] : instruction.result;
        const std::vector<int>& writes = positions.writes[variable];
        const auto next_write = std::ranges::upper_bound(writes, position);
        const int good_until = next_write == writes.end() ? last : std::min(*next_write, last);
        if (!code.registers[value].is_variable && homes[value] == &block && positions.last_uses[value] <= good_until)
          stand_ins[value] = variable;
      }
      ++position;
    }
  }
}

}  // namespace canter::cpu::x86
