#include "compiler/emit/x86/code.h"

#include <algorithm>

#include "compiler/kernel/index.h"

namespace canter::cpu::x86 {

int Instruction::input_count() const {
  return static_cast<int>(std::ranges::find(inputs, kNoRegister) - inputs.begin());
}

void Instruction::commute() {
  const int count = input_count();
  std::swap(inputs[count - 2], inputs[count - 1]);
}

bool Instruction::fold(const Instruction& load) {
  if (has_address() || convention != nullptr || !opcode.takes_memory || !opcode.fields.ends_with('m')) return false;
  if (!load.has_address() || load.mask != kNoRegister) return false;
  if (load.opcode.role != Role::Load && load.opcode.role != Role::Broadcast) return false;

  const int loaded = load.opcode.memory_bytes(load.width);
  if (loaded < opcode.memory_bytes(width)) {
    if (load.opcode.role != Role::Broadcast || loaded != opcode.broadcast_bytes) return false;
    broadcasts = true;
  }
  inputs[input_count() - 1] = kNoRegister;
  address = load.address;
  return true;
}

Address Code::reserve(int64_t bytes) {
  const auto alignment = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
  const int64_t start = kernel::round_up(frame_bytes, std::min<int64_t>(alignment, kVectorBytes));
  frame_bytes = static_cast<int32_t>(start + bytes);
  return Address{kRsp} + start;
}

}  // namespace canter::cpu::x86
