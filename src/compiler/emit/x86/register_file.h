// Which value each of the machine's registers holds at one point of the code, and the moves, spills and reloads that
// change that. A live value that is in no register is in its slot of the frame, or is a constant.
#pragma once

#include "compiler/emit/x86/liveness.h"

namespace canter::cpu::x86 {

struct Assignment {
  std::array<Register, kFirstVirtual> values = {};
  RegisterSet occupied = 0;
  RegisterSet unsaved = 0;  // Those whose values are nowhere else.
};

template <typename Visit>
void for_each_register(RegisterSet set, const Visit& visit) {
  for (; set != 0; set &= set - 1) visit(first_of(set));
}

class RegisterFile {
 public:
  // It appends its instructions to `output`.
  RegisterFile(Code& code, const Liveness& liveness, std::vector<Instruction>& output);

  const Assignment& assignment() const { return now_; }
  Register place_of(Register value) const { return places_[value]; }  // Or kNoRegister.
  Bank bank_of(Register value) const { return code_.registers[value].bank; }
  RegisterSet free_for(Register value) const { return allocatable(bank_of(value)) & ~now_.occupied; }
  RegisterSet ever_used() const { return ever_used_; }

  // These write no code.
  void define(Register value, Register place);
  void release(Register value);       // It is dead.
  void release_slot(Register value);  // And no instruction that is still to be appended reads it.
  void retain_only(const LiveSet& live);
  void mark_unsaved(Register value);
  void reset(const Assignment& assignment);

  // The instruction that would load a value that is in no register.
  Instruction load_of(Register value);
  // Copies a value into a free register, which stays free.
  void copy(Register value, Register place);
  // Brings it there to stay.
  void move(Register value, Register place);
  void save(Register place);
  void evict(Register place);
  // Changes no flags, so it may come between a comparison and its jump.
  void change_to(const Assignment& wanted);

 private:
  void occupy(Register place, Register value, bool is_unsaved);
  void vacate(Register place);
  Address slot_of(Register value);
  void move_into_places(const Assignment& wanted);

  Code& code_;
  const Liveness& liveness_;
  std::vector<Instruction>& output_;
  Assignment now_;
  RegisterSet ever_used_ = 0;
  std::vector<uint8_t> places_;
  std::vector<Address> slots_;
  std::array<std::vector<Address>, kBanks> free_slots_;  // For values that live within one block.
};

}  // namespace canter::cpu::x86
