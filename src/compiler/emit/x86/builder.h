// Writes Code: instructions at the end of any block, and new blocks after it.
#pragma once

#include <map>
#include <span>
#include <tuple>
#include <unordered_map>

#include "compiler/emit/x86/code.h"

namespace canter::cpu::x86 {

// Of the narrowest vector register that holds so many bytes.
inline int width_for(int64_t bytes) { return bytes <= 16 ? 16 : (bytes <= 32 ? 32 : kVectorBytes); }

inline bool fits_immediate(int64_t value) { return value == static_cast<int32_t>(value); }

class Builder {
 public:
  Builder();

  Register parameter(int number) const { return code_.parameters[number]; }
  Address reserve(int64_t bytes) { return code_.reserve(bytes); }

  // Appends the instruction, and gives it a new register for its result if it has one. Arithmetic on general
  // registers that the block has done already is not done again, and neither is reading a variable.
  Register add(const Instruction& instruction);
  Register add(Opcode opcode, int width, std::array<Register, kMostInputs> inputs, int64_t immediate = 0) {
    return add({.opcode = opcode, .width = width, .inputs = inputs, .immediate = static_cast<int32_t>(immediate)});
  }

  // The same for an instruction that reads the flags, with the comparison that sets them.
  Register add_after(const Instruction& comparison, const Instruction& instruction);

  Register variable(Bank bank, int bytes);
  Register variable_like(Register value);
  Register variable_from(Register first);
  void assign(Register variable, Register value);
  Register read(Register variable);

  Register general_constant(int64_t value);
  Register mask_constant(uint64_t bits);
  Register splat_constant(int64_t element, int size, int width);
  Register vector_constant(std::span<const int> elements, int size, int width);

  int block() const { return current_; }
  void move_to(int block) { current_ = block; }
  // A block that comes right after the current one.
  int new_block();
  int new_block(bool is_rare);
  // Ends the current block.
  void jump(Condition condition, int target) { code_.blocks[current_].jump = {condition, target}; }

  Code finish() &&;

 private:
  // The block, and all that tells apart an instruction and the comparison before it.
  using Key = std::array<int32_t, 12>;
  struct KeyHash {
    size_t operator()(const Key& key) const;
  };

  Register append(Instruction instruction);
  Register& known_result(const Instruction& instruction, const Instruction& comparison = {});
  Register new_register(VirtualRegister description);
  Register constant(Instruction load, std::span<const uint8_t> bytes);
  Register word_constant(const Opcode& load, int width, uint64_t word);

  Code code_;
  std::vector<int> following_ = {-1};  // Each block's next.
  int current_ = 0;
  std::unordered_map<Key, Register, KeyHash> known_results_;
  std::map<std::tuple<Bank, int, uint64_t>, Register> words_;
  std::map<std::vector<uint8_t>, Register> vectors_;
};

}  // namespace canter::cpu::x86
