// combine(). The one use of a value takes in the instruction that makes it, where x86 has a form that does both.
#include "compiler/emit/x86/passes.h"

namespace canter::cpu::x86 {
namespace {

// vpternlog's immediate is a truth table. These are the tables of its three inputs.
constexpr int kFirst = 0xF0, kSecond = 0xCC, kThird = 0xAA;

int apply(Role logic, int a, int b) { return logic == Role::And ? a & b : (logic == Role::Or ? a | b : a ^ b); }

bool is_vector_logic(const Opcode& opcode) {
  return opcode.result == Bank::Vector && opcode.role >= Role::And && opcode.role <= Role::Xor;
}

class Combiner {
 public:
  explicit Combiner(Code& code) : code_(code), use_counts_(code.registers.size()), definitions_(code.registers.size()) {
    for (const BasicBlock& block : code.blocks) {
      for (const Instruction& instruction : block.instructions) {
        for (Register use : instruction.uses()) ++use_counts_[use];
      }
    }
  }

  // Tries `rule` on each instruction in turn.
  void run(void (Combiner::*rule)(Instruction&)) {
    for (BasicBlock& block : code_.blocks) {
      ++epoch_;
      for (Instruction& instruction : block.instructions) {
        (this->*rule)(instruction);
        if (instruction.opcode.role == Role::Store || instruction.convention != nullptr) ++epoch_;
        definitions_[instruction.result] = {&instruction, epoch_};
      }
      std::erase_if(block.instructions, [](const Instruction& each) { return each.opcode.role == Role::Removed; });
    }
  }

  void merge(Instruction& instruction) {
    if (instruction.has_address()) return;
    if (instruction.opcode.role == Role::Select) return mask_arithmetic(instruction);
    if (instruction.opcode.role == Role::And && instruction.opcode.result == Bank::Mask)
      return mask_comparison(instruction);
    if (is_vector_logic(instruction.opcode)) join_logic(instruction);
  }

  void fold_load(Instruction& instruction) {
    if (instruction.input_count() == 0 || instruction.has_address()) return;
    if (fold_last_input(instruction) || !instruction.opcode.commutes) return;
    instruction.commute();
    if (!fold_last_input(instruction)) instruction.commute();
  }

 private:
  // The instruction that makes `value`, if it has no other use and may be done here instead.
  Instruction* sole_source(Register value) const {
    const Definition& definition = definitions_[value];
    const bool can_move = use_counts_[value] == 1 && definition.epoch == epoch_;
    return can_move && definition.instruction->mask == kNoRegister ? definition.instruction : nullptr;
  }

  // `user` becomes `source`, with its own result.
  static void replace(Instruction& user, Instruction& source) {
    source.result = user.result;
    user = source;
    source.opcode.role = Role::Removed;
  }

  void mask_arithmetic(Instruction& select) {
    Instruction* source = sole_source(select.inputs[select.input_count() - 1]);
    if (source == nullptr || source->opcode.lane_bytes != select.opcode.lane_bytes || source->width != select.width)
      return;
    const Register otherwise = select.zeroes ? kNoRegister : select.inputs[0];
    if (otherwise != kNoRegister && source->opcode.is_tied) return;
    source->mask = select.mask;
    source->zeroes = select.zeroes;
    replace(select, *source);
    if (otherwise == kNoRegister) return;
    select.opcode.commutes &= select.input_count() > 1;
    select.opcode = select.opcode.tied();
    select.inputs = {otherwise, select.inputs[0], select.inputs[1]};
  }

  void mask_comparison(Instruction& both) {
    for (int side : {1, 0}) {
      Instruction* source = sole_source(both.inputs[side]);
      if (source == nullptr || source->opcode.encoding != Encoding::Evex) continue;
      source->mask = both.inputs[1 - side];
      return replace(both, *source);
    }
  }

  void join_logic(Instruction& outer) {
    for (int side : {0, 1}) {
      Instruction* inner = sole_source(outer.inputs[side]);
      if (inner == nullptr || !is_vector_logic(inner->opcode) || inner->width != outer.width) continue;
      // The first input is overwritten, so it should not be a constant.
      if (code_.registers[inner->inputs[0]].constant >= 0) inner->commute();
      outer.inputs = {inner->inputs[0], inner->inputs[1], outer.inputs[1 - side]};
      outer.immediate = apply(outer.opcode.role, apply(inner->opcode.role, kFirst, kSecond), kThird);
      outer.opcode = vector::ternary_logic(outer.opcode.lane_bytes);
      inner->opcode.role = Role::Removed;
      return;
    }
  }

  bool fold_last_input(Instruction& instruction) {
    Instruction* load = sole_source(instruction.inputs[instruction.input_count() - 1]);
    if (load == nullptr || !instruction.fold(*load)) return false;
    load->opcode.role = Role::Removed;
    return true;
  }

  struct Definition {
    Instruction* instruction = nullptr;
    int epoch = 0;
  };

  Code& code_;
  std::vector<int> use_counts_;
  std::vector<Definition> definitions_;
  int epoch_ = 0;  // A new one starts with each block, and wherever memory may change.
};

}  // namespace

void combine(Code& code) {
  Combiner combiner(code);
  combiner.run(&Combiner::merge);
  combiner.run(&Combiner::fold_load);
}

}  // namespace canter::cpu::x86
