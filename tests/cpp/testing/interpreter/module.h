// A SPIR-V module, parsed. Each invocation has one array of 64-bit slots for all its values and its own variables.
#pragma once

#include <map>
#include <span>
#include <spirv/unified1/spirv.hpp>
#include <vector>

#include "abi/program.h"

namespace canter::interpreter {

struct Type {
  uint32_t op = spv::OpTypeVoid;
  int bits = 0;  // Of a scalar, or of each component of a vector or a matrix.
  bool is_bfloat = false;
  const Type* element = nullptr;  // Of a vector, an array or a matrix; a pointer's target; a struct's first member.
  uint32_t length = 1;            // Of a vector or an array, or a matrix's rows.
  uint32_t columns = 0;
  uint32_t storage = 0;  // Of a pointer.
  uint32_t slots = 1;
  uint32_t bytes = 0;
};

struct Instruction {
  uint32_t op;
  uint32_t result = 0;
  std::span<const uint32_t> operands;  // After the result.
};

// A bit is undefined if it comes from memory that is not written, or is raced for. That is a fault only where it
// counts.
struct Slot {
  uint64_t bits = 0;
  uint64_t undefined = 0;  // A mask.
};

constexpr uint64_t kAllBits = ~uint64_t{0};
inline uint64_t all_if(bool condition) { return condition ? kAllBits : 0; }

struct Module {
  explicit Module(const MachineCode& code);

  struct Value {
    const Type* type = nullptr;
    uint32_t slot = 0;  // Or, of a label, its instruction.
  };

  std::vector<uint32_t> words;
  std::vector<Type> types;    // By id.
  std::vector<Value> values;  // By id.
  std::vector<Instruction> instructions;
  std::vector<Slot> initial_slots;
  std::map<uint32_t, uint32_t> built_ins;  // Their slots.
  uint32_t push_constants = 0;             // Their first slot.
  uint32_t shared_bytes = 0;
  uint32_t invocations = 0;
  bool fixes_subgroups = false;

 private:
  void add_type(uint32_t op, std::span<const uint32_t> operands);
  void add_value(uint32_t op, std::span<const uint32_t> operands);
  void add_variable(uint32_t id, std::span<const uint32_t> operands);
  uint64_t constant(uint32_t id) const { return initial_slots[values[id].slot].bits; }
};

}  // namespace canter::interpreter
