#define SPV_ENABLE_UTILITY_CODE
#include "testing/interpreter/module.h"

#include <algorithm>
#include <cstring>

#include "abi/spirv_extensions.h"

namespace canter::interpreter {
namespace {

constexpr size_t kHeaderWords = 5;

bool is_type(uint32_t op) { return (op >= spv::OpTypeVoid && op <= spv::OpTypeFunction) || op == spirv::kOpTypeMatrix; }

bool has_typed_result(uint32_t op) {
  bool has_result = false;
  bool has_type = false;
  spv::HasResultAndType(static_cast<spv::Op>(op), &has_result, &has_type);
  return has_type || op == spirv::kOpMatrixLoad || op == spirv::kOpMatrixMulAdd;
}

}  // namespace

Module::Module(const MachineCode& code) : words(code.image.size() / 4) {
  std::memcpy(words.data(), code.image.data(), code.image.size());
  types.resize(words[3]);
  values.resize(words[3]);
  std::map<uint32_t, uint32_t> built_in_variables;
  for (size_t next = kHeaderWords; next < words.size(); next += words[next] >> spv::WordCountShift) {
    const uint32_t op = words[next] & spv::OpCodeMask;
    const auto operands = std::span(words).subspan(next + 1, (words[next] >> spv::WordCountShift) - 1);
    if (is_type(op)) {
      add_type(op, operands);
    } else if (has_typed_result(op)) {
      add_value(op, operands);
    } else if (op == spv::OpLabel) {
      values[operands[0]].slot = instructions.size();
    } else if (op == spv::OpExecutionMode && operands[1] == spv::ExecutionModeLocalSize) {
      invocations = operands[2];
    } else if (op == spv::OpDecorate && operands[1] == spv::DecorationBuiltIn) {
      built_in_variables[operands[2]] = operands[0];
    } else if (op == spv::OpSourceExtension) {
      fixes_subgroups = true;
    } else if (op == spv::OpStore || op == spv::OpBranch || op == spv::OpBranchConditional || op == spv::OpReturn ||
               op == spv::OpControlBarrier || op == spirv::kOpMatrixStore) {
      instructions.push_back({op, 0, operands});
    }
  }
  for (const auto& [name, variable] : built_in_variables) built_ins[name] = constant(variable);
}

void Module::add_type(uint32_t op, std::span<const uint32_t> operands) {
  Type& type = types[operands[0]] = {.op = op};
  switch (op) {
    case spv::OpTypeBool: std::tie(type.bits, type.bytes) = std::pair(1, 4); break;
    case spv::OpTypeInt:
    case spv::OpTypeFloat:
      type.bits = static_cast<int>(operands[1]);
      type.bytes = type.bits / 8;
      type.is_bfloat = op == spv::OpTypeFloat && operands.size() > 2;
      break;
    case spv::OpTypeVector:
    case spv::OpTypeArray:
      type.element = &types[operands[1]];
      type.bits = type.element->bits;
      type.length = op == spv::OpTypeVector ? operands[2] : constant(operands[2]);
      type.slots = type.length * type.element->slots;
      type.bytes = type.length * type.element->bytes;
      break;
    case spv::OpTypeRuntimeArray: type.element = &types[operands[1]]; break;
    case spv::OpTypeStruct:
      type.element = &types[operands[1]];
      type.slots = type.element->slots + operands.size() - 2;
      break;
    case spv::OpTypePointer:
      type.storage = operands[1];
      type.element = &types[operands[2]];
      type.bits = 64;
      break;
    case spirv::kOpTypeMatrix:
      type.element = &types[operands[1]];
      type.bits = type.element->bits;
      type.length = constant(operands[3]);
      type.columns = constant(operands[4]);
      break;
    default: break;
  }
}

void Module::add_value(uint32_t op, std::span<const uint32_t> operands) {
  const Type& type = types[operands[0]];
  const uint32_t id = operands[1];
  const auto slot = static_cast<uint32_t>(initial_slots.size());
  values[id] = {&type, slot};
  initial_slots.resize(slot + type.slots);
  operands = operands.subspan(2);
  switch (op) {
    case spv::OpFunction:
    case spv::OpConstantFalse: break;
    case spv::OpConstantTrue: initial_slots[slot].bits = 1; break;
    case spv::OpConstant: std::memcpy(&initial_slots[slot].bits, operands.data(), operands.size_bytes()); break;
    case spv::OpConstantComposite:
      for (size_t i = 0; i < operands.size(); ++i) initial_slots[slot + i].bits = constant(operands[i]);
      break;
    case spv::OpVariable: add_variable(id, operands); break;
    default: instructions.push_back({op, id, operands});
  }
}

// A pointer to shared memory counts bytes, and one to an invocation's own counts slots.
void Module::add_variable(uint32_t id, std::span<const uint32_t> operands) {
  const Type& type = *values[id].type->element;
  if (operands[0] == spv::StorageClassWorkgroup) {
    const uint32_t start = (shared_bytes + 15) / 16 * 16;
    initial_slots[values[id].slot].bits = start;
    shared_bytes = start + type.bytes;
    return;
  }
  const auto first = static_cast<uint32_t>(initial_slots.size());
  initial_slots[values[id].slot].bits = first;
  initial_slots.resize(first + type.slots, {.undefined = kAllBits});
  if (operands.size() > 1) std::copy_n(&initial_slots[values[operands[1]].slot], type.slots, &initial_slots[first]);
  if (operands[0] == spv::StorageClassPushConstant) push_constants = first;
}

}  // namespace canter::interpreter
