#include "testing/interpreter/invocation.h"

#include <spirv/unified1/GLSL.std.450.h>

#include <algorithm>

#include "abi/spirv_extensions.h"
#include "support/error.h"
#include "testing/interpreter/arithmetic.h"

namespace canter::interpreter {
namespace {

bool is_in_memory(const Type& pointer) {
  return pointer.storage == spv::StorageClassWorkgroup || pointer.storage == spv::StorageClassPhysicalStorageBuffer;
}

Operation combiner_of(uint32_t atomic) {
  switch (atomic) {
    case spv::OpAtomicIAdd: return {spv::OpIAdd, false, 32, 32};
    case spv::OpAtomicAnd: return {spv::OpBitwiseAnd, false, 32, 32};
    case spv::OpAtomicOr: return {spv::OpBitwiseOr, false, 32, 32};
    case spv::OpAtomicXor: return {spv::OpBitwiseXor, false, 32, 32};
    case spv::OpAtomicSMin: return {GLSLstd450SMin, true, 32, 32};
    case spv::OpAtomicSMax: return {GLSLstd450SMax, true, 32, 32};
    case spv::OpAtomicUMin: return {GLSLstd450UMin, true, 32, 32};
    default: return {GLSLstd450UMax, true, 32, 32};
  }
}

// Shifts and masks follow each bit, so that an element can be taken out of a word whose other elements are raced for.
uint64_t undefined_bits(const Operation& operation, const std::array<Slot, 3>& in, const Device& device) {
  const auto [a, b, c] = in;
  if ((a.undefined | b.undefined | c.undefined) == 0) return 0;
  const uint64_t whole = kAllBits >> (64 - operation.to_bits);
  switch (operation.is_extended ? spv::OpExtInst : operation.op) {
    case spv::OpLogicalAnd:
    case spv::OpBitwiseAnd:
      return (a.undefined | b.undefined) & (a.bits | a.undefined) & (b.bits | b.undefined) & whole;
    case spv::OpLogicalOr:
    case spv::OpBitwiseOr:
      return (a.undefined | b.undefined) & (~a.bits | a.undefined) & (~b.bits | b.undefined) & whole;
    case spv::OpShiftLeftLogical:
    case spv::OpShiftRightLogical:
    case spv::OpShiftRightArithmetic:
      return b.undefined != 0 ? whole : compute(operation, a.undefined & whole, b.bits, 0, device);
    default: return whole;
  }
}

}  // namespace

void Invocation::start(const Stamp& stamp, uint32_t workgroup, uint32_t subgroup_size, const PushConstants& constants) {
  next_ = 0;
  in_shared_ = in_buffers_ = {stamp, machine_.wave_start};
  const auto set = [&](uint32_t first, std::initializer_list<uint32_t> words) {
    for (const uint32_t word : words) slots_[first++] = {word};
  };
  set(module_.push_constants, {static_cast<uint32_t>(constants.table), static_cast<uint32_t>(constants.table >> 32U),
                               constants.first_group, constants.parameters[0], constants.parameters[1]});
  for (const auto& [name, slot] : module_.built_ins) {
    switch (name) {
      case spv::BuiltInWorkgroupId: set(slot, {workgroup, 0, 0}); break;
      case spv::BuiltInLocalInvocationIndex: set(slot, {stamp.invocation}); break;
      case spv::BuiltInSubgroupId: set(slot, {stamp.subgroup}); break;
      case spv::BuiltInSubgroupLocalInvocationId: set(slot, {stamp.invocation % subgroup_size}); break;
      default: fail(ErrorKind::Unsupported, "the interpreter lacks the built-in {}", name);
    }
  }
}

bool Invocation::needs_others(const Instruction& instruction) const {
  if (instruction.op == spv::OpStore) return type_of(instruction.operands[1]).op == spirv::kOpTypeMatrix;
  if (instruction.result != 0)
    return instruction.op == spv::OpGroupNonUniformShuffleXor || type_of(instruction.result).op == spirv::kOpTypeMatrix;
  return instruction.op != spv::OpBranch && instruction.op != spv::OpBranchConditional;
}

const Instruction& Invocation::run() {
  while (true) {
    if (undefined_until_ == next_) undefined_until_.reset();
    const Instruction& instruction = module_.instructions[next_++];
    if (!needs_others(instruction)) {
      execute(instruction);
    } else if (undefined_until_) {
      fail(ErrorKind::Internal, "whether it waits for others depends on memory that is raced for or not written");
    } else {
      return instruction;
    }
  }
}

void Invocation::execute(const Instruction& instruction) {
  Invocation& self = *this;
  const std::span<const uint32_t> operands = instruction.operands;
  const uint32_t result = instruction.result;
  if (instruction.op >= spv::OpAtomicLoad && instruction.op <= spv::OpAtomicXor) return atomic(instruction);
  switch (instruction.op) {
    case spv::OpBranch: next_ = module_.values[operands[0]].slot; break;
    case spv::OpBranchConditional:
      if (self[operands[0]].undefined != 0 && !undefined_until_) undefined_until_ = module_.values[operands[2]].slot;
      next_ = module_.values[operands[self[operands[0]].bits != 0 ? 1 : 2]].slot;
      break;
    case spv::OpLoad: transfer(operands[0], &self[result], false); break;
    case spv::OpStore: transfer(operands[0], &self[operands[1]], true); break;
    case spv::OpAccessChain: access_chain(instruction); break;
    case spv::OpBitcast: bitcast(result, operands[0]); break;
    case spv::OpCompositeExtract: self[result] = (&self[operands[0]])[operands[1]]; break;
    case spv::OpCompositeConstruct:
      for (size_t i = 0; i < operands.size(); ++i) (&self[result])[i] = self[operands[i]];
      break;
    case spv::OpSelect:
      self[result] = self[operands[self[operands[0]].bits != 0 ? 1 : 2]];
      self[result].undefined |= all_if(self[operands[0]].undefined != 0);
      break;
    default: compute_scalar(instruction);
  }
}

void Invocation::compute_scalar(const Instruction& instruction) {
  const bool is_extended = instruction.op == spv::OpExtInst;
  const bool is_dot = instruction.op == spv::OpSDot || instruction.op == spv::OpSUDot;
  const auto operands = is_dot ? instruction.operands.first(2) : instruction.operands.subspan(is_extended ? 2 : 0);
  const Type& type = type_of(instruction.result);
  const Operation operation = {is_extended ? instruction.operands[1] : instruction.op, is_extended,
                               type_of(operands[0]).bits, type.bits};
  for (uint32_t component = 0; component < type.slots; ++component) {
    std::array<Slot, 3> in;
    for (size_t i = 0; i < operands.size(); ++i) in[i] = (&(*this)[operands[i]])[component];
    const uint64_t bits = compute(operation, in[0].bits, in[1].bits, in[2].bits, machine_.device);
    (&(*this)[instruction.result])[component] = {bits, undefined_bits(operation, in, machine_.device)};
  }
}

// Neither type has more than 64 bits.
void Invocation::bitcast(uint32_t result, uint32_t operand) {
  const Type& from = type_of(operand);
  const Type& to = type_of(result);
  Slot whole;
  for (uint32_t i = 0; i < from.slots; ++i) {
    const Slot& part = (&(*this)[operand])[i];
    whole = {whole.bits | part.bits << (i * from.bits), whole.undefined | all_if(part.undefined != 0)};
  }
  for (uint32_t i = 0; i < to.slots; ++i)
    (&(*this)[result])[i] = {whole.bits >> (i * to.bits) & ~uint64_t{0} >> (64 - to.bits), whole.undefined};
}

void Invocation::access_chain(const Instruction& instruction) {
  const Type& pointer_type = type_of(instruction.operands[0]);
  Slot pointer = (*this)[instruction.operands[0]];
  const Type* type = pointer_type.element;
  for (const uint32_t id : instruction.operands.subspan(1)) {
    const Slot index = (*this)[id];
    pointer.undefined |= all_if(index.undefined != 0);
    if (type->op == spv::OpTypeStruct) {
      pointer.bits += index.bits == 0 ? 0 : type->element->slots + index.bits - 1;
    } else if (type->op != spv::OpTypeRuntimeArray && index.bits >= type->length) {
      pointer.bits = kOutOfBounds;
      break;
    } else {
      pointer.bits += index.bits * (is_in_memory(pointer_type) ? type->element->bytes : type->element->slots);
    }
    type = type->element;
  }
  (*this)[instruction.result] = pointer;
}

void Invocation::atomic(const Instruction& instruction) {
  Slot& old = (*this)[instruction.result];
  transfer(instruction.operands[0], &old, false, true);
  if (instruction.op == spv::OpAtomicLoad) return;
  const Slot operand = (*this)[instruction.operands[3]];
  Slot next = {compute(combiner_of(instruction.op), old.bits, operand.bits, 0, machine_.device),
               all_if((old.undefined | operand.undefined) != 0)};
  transfer(instruction.operands[0], &next, true, true);
}

void Invocation::transfer(uint32_t pointer, Slot* value, bool stores, bool is_atomic) {
  const Slot address = (*this)[pointer];
  const Type& type = *type_of(pointer).element;
  const bool is_doubtful = stores && undefined_until_;
  if (stores && (address.undefined != 0 || (is_doubtful && is_in_memory(type_of(pointer)))))
    fail(ErrorKind::Internal, "it stores at a place that is raced for or not written");
  if (address.undefined != 0) return std::fill(value, value + type.slots, Slot{0, kAllBits});
  if (address.bits == kOutOfBounds) fail(ErrorKind::Internal, "it indexes past the end of an array");
  if (!is_in_memory(type_of(pointer))) {
    Slot* variable = &slots_[address.bits];
    std::copy_n(stores ? value : variable, type.slots, stores ? variable : value);
    variable->undefined |= all_if(is_doubtful);
    return;
  }

  const bool is_shared = type_of(pointer).storage == spv::StorageClassWorkgroup;
  const uint64_t number = address.bits >> kOffsetBits;
  if (!is_shared && number >= machine_.regions.size()) fail(ErrorKind::Internal, "it uses an address of no buffer");
  if (address.bits % type.bytes != 0) fail(ErrorKind::Internal, "an access of {} bytes is not aligned", type.bytes);
  Region& region = is_shared ? shared_ : machine_.regions[number];
  Accessor accessor = is_shared ? in_shared_ : in_buffers_;
  accessor.stamp.time = machine_.clock;
  accessor.stamp.is_atomic = is_atomic;
  const uint32_t size = type.bytes / type.slots;
  for (uint64_t i = 0; i < type.slots; ++i) {
    const uint64_t offset = address.bits - (number << kOffsetBits) + i * size;
    if (stores) {
      region.write(offset, size, value[i], accessor);
    } else {
      value[i] = region.read(offset, size, accessor);
    }
  }
}

}  // namespace canter::interpreter
