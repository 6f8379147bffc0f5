#include "compiler/emit/x86/register_file.h"

#include <algorithm>
#include <utility>

namespace canter::cpu::x86 {
namespace {

Instruction move_of(const VirtualRegister& value) {
  if (value.bank == Bank::General) return {general::kMov, 8};
  return value.bank == Bank::Mask ? Instruction{mask::kMove, 16} : Instruction{vector::kMove, value.bytes};
}

Instruction store_of(const VirtualRegister& value) {
  Instruction store = move_of(value);
  if (value.bank == Bank::Vector) return {vector::store(value.bytes), store.width};
  return {value.bank == Bank::Mask ? mask::kStore : general::store(8), store.width};
}

}  // namespace

RegisterFile::RegisterFile(Code& code, const Liveness& liveness, std::vector<Instruction>& output)
    : code_(code),
      liveness_(liveness),
      output_(output),
      places_(code.registers.size()),
      slots_(code.registers.size()) {}

void RegisterFile::occupy(Register place, Register value, bool is_unsaved) {
  now_.values[place] = value;
  now_.occupied |= bit(place);
  if (is_unsaved) now_.unsaved |= bit(place);
  ever_used_ |= bit(place);
  places_[value] = static_cast<uint8_t>(place);
}

void RegisterFile::vacate(Register place) {
  places_[std::exchange(now_.values[place], kNoRegister)] = kNoRegister;
  now_.occupied &= ~bit(place);
  now_.unsaved &= ~bit(place);
}

void RegisterFile::define(Register value, Register place) { occupy(place, value, /*is_unsaved=*/true); }

void RegisterFile::release(Register value) {
  if (places_[value] != kNoRegister) vacate(places_[value]);
}

void RegisterFile::release_slot(Register value) {
  if (slots_[value].base != kNoRegister && !liveness_.crossing.contains(value))
    free_slots_[static_cast<size_t>(bank_of(value))].push_back(std::exchange(slots_[value], {}));
}

void RegisterFile::retain_only(const LiveSet& live) {
  for_each_register(now_.occupied, [&](Register place) {
    if (!live.contains(now_.values[place])) vacate(place);
  });
}

void RegisterFile::mark_unsaved(Register value) {
  if (places_[value] != kNoRegister) now_.unsaved |= bit(places_[value]);
}

void RegisterFile::reset(const Assignment& assignment) {
  for_each_register(now_.occupied, [&](Register place) { vacate(place); });
  for_each_register(assignment.occupied, [&](Register place) {
    occupy(place, assignment.values[place], (assignment.unsaved & bit(place)) != 0);
  });
}

Address RegisterFile::slot_of(Register value) {
  Address& slot = slots_[value];
  if (slot.base != kNoRegister) return slot;
  std::vector<Address>& spare = free_slots_[static_cast<size_t>(bank_of(value))];
  if (liveness_.crossing.contains(value)) return slot = code_.reserve(code_.registers[value].bytes);
  if (spare.empty()) return slot = code_.reserve(bank_of(value) == Bank::Vector ? kVectorBytes : 8);
  slot = spare.back();
  spare.pop_back();
  return slot;
}

Instruction RegisterFile::load_of(Register value) {
  const VirtualRegister& description = code_.registers[value];
  if (description.constant >= 0) return code_.constant_sources[description.constant].load;
  Instruction load = move_of(description);
  load.address = slot_of(value);
  return load;
}

void RegisterFile::copy(Register value, Register place) {
  const VirtualRegister& description = code_.registers[value];
  Instruction instruction;
  if (description.constant >= 0 && code_.constant_sources[description.constant].shortcut) {
    instruction = *code_.constant_sources[description.constant].shortcut;
    std::fill_n(instruction.inputs.begin(), instruction.opcode.fields.size() - 1, place);
  } else if (places_[value] != kNoRegister) {
    instruction = move_of(description);
    instruction.inputs[0] = places_[value];
  } else {
    instruction = load_of(value);
  }
  instruction.result = place;
  output_.push_back(instruction);
  ever_used_ |= bit(place);
}

void RegisterFile::move(Register value, Register place) {
  copy(value, place);
  const Register from = places_[value];
  const bool is_unsaved = (now_.unsaved & bit(from)) != 0;
  if (from != kNoRegister) vacate(from);
  occupy(place, value, is_unsaved);
}

void RegisterFile::save(Register place) {
  if ((now_.unsaved & bit(place)) == 0) return;
  const Register value = now_.values[place];
  Instruction& store = output_.emplace_back(store_of(code_.registers[value]));
  store.inputs[0] = place;
  store.address = slot_of(value);
  now_.unsaved &= ~bit(place);
}

void RegisterFile::evict(Register place) {
  save(place);
  vacate(place);
}

void RegisterFile::change_to(const Assignment& wanted) {
  RegisterSet staying = 0;
  for_each_register(wanted.occupied, [&](Register place) {
    const Register from = places_[wanted.values[place]];
    if (from == kNoRegister) return;
    staying |= bit(from);
    if ((wanted.unsaved & bit(place)) == 0) save(from);
  });
  for_each_register(now_.occupied & ~staying, [&](Register place) { evict(place); });
  move_into_places(wanted);
  now_.unsaved = wanted.unsaved;
}

void RegisterFile::move_into_places(const Assignment& wanted) {
  RegisterSet missing = 0;
  for_each_register(wanted.occupied, [&](Register place) {
    if (now_.values[place] != wanted.values[place]) missing |= bit(place);
  });
  while (missing != 0) {
    if (const RegisterSet ready = missing & ~now_.occupied; ready != 0) {
      move(wanted.values[first_of(ready)], first_of(ready));
      missing &= ~bit(first_of(ready));
      continue;
    }
    // What is left are cycles, so one value steps aside.
    const Register blocker = now_.values[first_of(missing)];
    if (free_for(blocker) != 0) {
      move(blocker, first_of(free_for(blocker)));
    } else {
      evict(first_of(missing));
    }
  }
}

}  // namespace canter::cpu::x86
