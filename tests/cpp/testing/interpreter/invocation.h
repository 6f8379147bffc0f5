// One invocation, which runs by itself up to each instruction that needs others.
#pragma once

#include <optional>

#include "testing/interpreter/machine.h"

namespace canter::interpreter {

class Invocation {
 public:
  Invocation(Machine& machine, const Module& module, Region& shared)
      : machine_(machine), module_(module), shared_(shared), slots_(module.initial_slots) {}

  void start(const Stamp& stamp, uint32_t workgroup, uint32_t subgroup_size, const PushConstants& constants);
  // Returns the instruction at which it waits: a return, a barrier, or one for its subgroup. It goes on after that.
  const Instruction& run();

  Slot& operator[](uint32_t id) { return slots_[module_.values[id].slot]; }
  Accessor& shared_accessor() { return in_shared_; }
  Accessor& buffer_accessor() { return in_buffers_; }

 private:
  const Type& type_of(uint32_t id) const { return *module_.values[id].type; }
  bool needs_others(const Instruction& instruction) const;
  void execute(const Instruction& instruction);
  void compute_scalar(const Instruction& instruction);
  void bitcast(uint32_t result, uint32_t operand);
  void access_chain(const Instruction& instruction);
  void atomic(const Instruction& instruction);
  // Moves a value between its slots and what a pointer points to.
  void transfer(uint32_t pointer, Slot* value, bool stores, bool is_atomic = false);

  Machine& machine_;
  const Module& module_;
  Region& shared_;
  std::vector<Slot> slots_;
  size_t next_ = 0;
  std::optional<size_t> undefined_until_;  // The end of a branch or a loop whose condition is undefined.
  Accessor in_shared_, in_buffers_;
};

constexpr uint64_t kOutOfBounds = UINT64_MAX;  // A pointer past the end of an array.

}  // namespace canter::interpreter
