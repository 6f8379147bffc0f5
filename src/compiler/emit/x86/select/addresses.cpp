// Addresses are summed loop by loop. The innermost loop's part is the instruction's index, and constants are its
// displacement.
#include "compiler/emit/machine/addressing.h"
#include "compiler/emit/x86/select/selector.h"

namespace canter::cpu::x86 {

using kernel::Linear;

Address Selector::argument(int64_t number) const { return Address{code_.parameter(0)} + 8 * number; }

// The memory that the buffer is a part of. An argument is loaded where the nearest boundary starts.
Register Selector::base_of(int buffer) {
  const Buffer& description = procedure_.buffers[buffer];
  if (description.space == MemorySpace::Stack) return kRsp;
  if (description.space == MemorySpace::Scratch) return code_.parameter(3);
  return placement_.once({kArgumentTag, static_cast<uint32_t>(description.index)}, pool_.index(0),
                         [&] { return load_bytes(argument(description.index), Bank::General, 8); });
}

// Here and below, `index` has terms and no constant.
Address Selector::indexed(int buffer, Scalar type, Expr index) {
  Linear outer(index);
  Linear inner = take_innermost(placement_, outer, index);
  int64_t scale = bytes_of(type);
  const int64_t factor = inner.terms[0].factor;
  if (inner.terms.size() == 1 && factor > 0 && 8 % (scale * factor) == 0)
    scale *= std::exchange(inner.terms[0].factor, 1);
  const Register base = outer.terms.empty() ? base_of(buffer) : moved_base(buffer, type, outer.build());
  return {base, value(inner.build()), static_cast<int32_t>(scale)};
}

Register Selector::moved_base(int buffer, Scalar type, Expr index) {
  const uint32_t tag = kFirstAddressTag + buffer * 16 + static_cast<int>(type);
  return placement_.once({tag, index->id}, index, [&] { return pointer_to(indexed(buffer, type, index)); });
}

Address Selector::address(int buffer, Scalar type, Expr index, bool may_take_index) {
  const Buffer& description = procedure_.buffers[buffer];
  Linear sum(index);
  int64_t bytes = std::exchange(sum.constant, 0) * bytes_of(type) + description.offset;
  if (description.space == MemorySpace::Stack) bytes += stack_[description.index].memory.displacement;

  Address start;
  if (sum.terms.empty()) {
    start.base = base_of(buffer);
  } else if (const Expr moving = sum.build(); may_take_index && is_computed_here(moving)) {
    start = indexed(buffer, type, moving);
  } else {
    start.base = moved_base(buffer, type, moving);
  }
  if (fits_immediate(2 * bytes)) return start + bytes;  // With room for what callers add.
  return {alu(general::Alu::Add, 8, pointer_to(start), bytes)};
}

Register Selector::pointer_to(Address address) {
  if (is_virtual(address.base) && address.index == kNoRegister && address.displacement == 0) return address.base;
  return code_.add({.opcode = general::kLea, .address = address});
}

// The variable that stands for a piece of a stack slot, if there is one at that byte of the buffer.
Register Selector::variable_at(int buffer, int64_t byte) const {
  const Buffer& description = procedure_.buffers[buffer];
  if (description.space != MemorySpace::Stack) return kNoRegister;
  const auto& variables = stack_[description.index].variables;
  const auto found = variables.find(description.offset + byte);
  return found == variables.end() ? kNoRegister : found->second;
}

}  // namespace canter::cpu::x86
