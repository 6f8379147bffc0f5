#include "compiler/emit/spirv/assembler.h"

#include <cstring>
#include <string_view>

#include "support/error.h"

namespace canter::gpu {
namespace {

using kernel::Scalar;

constexpr uint32_t kVersion = 0x10500;  // The SPIR-V of Vulkan 1.2.

Words joined(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words text(std::string_view name) {
  Words words(name.size() / 4 + 1);
  std::memcpy(words.data(), name.data(), name.size());
  return words;
}

}  // namespace

void append(Words& code, spv::Op op, const Words& operands) {
  expect(operands.size() < 0xFFFF, "a SPIR-V instruction is short");
  code.push_back(static_cast<uint32_t>(operands.size() + 1) << spv::WordCountShift | op);
  code.insert(code.end(), operands.begin(), operands.end());
}

Id Assembler::instruction(spv::Op op, Id type, Words operands) {
  const Id id = fresh();
  operands.insert(operands.begin(), {type, id});
  append(*code_, op, operands);
  return id;
}

Id Assembler::extended(uint32_t number, Id type, Words operands) {
  operands.insert(operands.begin(), {kGlsl, number});
  return instruction(spv::OpExtInst, type, std::move(operands));
}

int Assembler::held_bits(Scalar scalar) const {
  return scalar == Scalar::Index ? (wide_ ? 64 : 32) : std::max(bits_of(scalar), 32);
}

Id Assembler::type_of(Scalar scalar) {
  if (scalar == Scalar::Bool) return type(spv::OpTypeBool, {});
  const auto bits = static_cast<uint32_t>(held_bits(scalar));
  if (bits == 64) require(is_real(scalar) ? spv::CapabilityFloat64 : spv::CapabilityInt64);
  return is_real(scalar) ? type(spv::OpTypeFloat, {bits}) : type(spv::OpTypeInt, {bits, 0});
}

Id Assembler::type(spv::Op op, const Words& operands, const std::function<void(Id)>& decorate) {
  const auto [entry, is_new] = declared_.try_emplace(joined({op}, operands), next_);
  if (is_new) {
    append(declarations_, op, joined({fresh()}, operands));
    if (decorate) decorate(entry->second);
  }
  return entry->second;
}

Id Assembler::value(spv::Op op, Id value_type, Words operands) {
  const auto [entry, is_new] = declared_.try_emplace(joined({op, value_type}, operands), next_);
  operands.insert(operands.begin(), {value_type, next_});
  if (is_new) {
    append(declarations_, op, operands);
    fresh();
  }
  return entry->second;
}

Id Assembler::constant(Scalar scalar, int64_t bits) {
  if (scalar == Scalar::Bool) return value(bits != 0 ? spv::OpConstantTrue : spv::OpConstantFalse, type_of(scalar), {});
  Words words = {static_cast<uint32_t>(bits), static_cast<uint32_t>(static_cast<uint64_t>(bits) >> 32U)};
  words.resize(held_bits(scalar) / 32);
  return value(spv::OpConstant, type_of(scalar), std::move(words));
}

Id Assembler::composite(Id composite_type, Words members) {
  return value(spv::OpConstantComposite, composite_type, std::move(members));
}

Id Assembler::variable(spv::StorageClass storage, Id pointee, Id initial) {
  Words operands = {pointer_to(storage, pointee), fresh(), storage};
  if (initial != 0) operands.push_back(initial);
  append(storage == spv::StorageClassFunction ? locals_ : declarations_, spv::OpVariable, operands);
  if (storage != spv::StorageClassFunction) globals_.push_back(operands[1]);
  return operands[1];
}

void Assembler::set_mode(spv::ExecutionMode mode, Words operands) {
  operands.insert(operands.begin(), {kEntry, mode});
  append(modes_, spv::OpExecutionMode, operands);
}

void Assembler::add_note(std::string_view note) { append(notes_, spv::OpSourceExtension, text(note)); }

Words Assembler::finish(const Words& body) {
  const Id nothing = type(spv::OpTypeVoid, {});
  Words function;
  append(function, spv::OpFunction,
         {nothing, kEntry, spv::FunctionControlMaskNone, type(spv::OpTypeFunction, {nothing})});
  append(function, spv::OpLabel, {fresh()});

  Words module = {spv::MagicNumber, kVersion, 0, next_, 0};
  for (const spv::Capability capability : capabilities_) append(module, spv::OpCapability, {capability});
  for (const std::string_view extension : extensions_) append(module, spv::OpExtension, text(extension));
  append(module, spv::OpExtInstImport, joined({kGlsl}, text("GLSL.std.450")));
  const auto memory_model = uses(spv::CapabilityVulkanMemoryModel) ? spv::MemoryModelVulkan : spv::MemoryModelGLSL450;
  append(module, spv::OpMemoryModel, {spv::AddressingModelPhysicalStorageBuffer64, memory_model});
  append(module, spv::OpEntryPoint, joined(joined({spv::ExecutionModelGLCompute, kEntry}, text("main")), globals_));
  for (const Words* part : {&modes_, &notes_, &annotations_, &declarations_, &function, &locals_})
    module.insert(module.end(), part->begin(), part->end());
  module.insert(module.end(), body.begin(), body.end());
  append(module, spv::OpReturn, {});
  append(module, spv::OpFunctionEnd, {});
  return module;
}

}  // namespace canter::gpu
