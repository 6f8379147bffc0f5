#include "compiler/emit/spirv/arrays.h"

#include "abi/spirv_extensions.h"
#include "support/error.h"

namespace canter::gpu {
namespace {

spv::StorageClass storage_of(const Buffer& array) {
  return array.space == MemorySpace::Workgroup ? spv::StorageClassWorkgroup : spv::StorageClassFunction;
}

// NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange): older headers lack these values.
spv::Op op(uint32_t number) { return static_cast<spv::Op>(number); }
spv::Capability capability(uint32_t number) { return static_cast<spv::Capability>(number); }
// NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange)

}  // namespace

Arrays::Arrays(Assembler& out, const Shader& shader)
    : out_(out), shader_(shader), variables_(shader.buffers.size()), types_(shader.buffers.size()) {
  for (size_t i = shader.argument_count; i < shader.buffers.size(); ++i) {
    const Buffer& buffer = shader.buffers[i];
    const bool is_matrix = buffer.space == MemorySpace::Matrix;
    types_[i] = is_matrix ? declare_matrix(buffer) : out.vector_of(element_type(buffer), buffer.vector_width);
    const Id whole = is_matrix ? types_[i] : out.array_of(types_[i], buffer.size / buffer.vector_width);
    variables_[i] = out.variable(storage_of(buffer), whole);
  }
}

Id Arrays::element_type(const Buffer& array) { return out_.type_of(array.vector_width > 1 ? Scalar::I32 : array.type); }

Id Arrays::component_type(Scalar type) {
  switch (type) {
    case Scalar::F16: out_.require(spv::CapabilityFloat16); return out_.type(spv::OpTypeFloat, {16});
    case Scalar::BF16:
      out_.require("SPV_KHR_bfloat16");
      out_.require(capability(spirv::kCapabilityBFloat16Type));
      out_.require(capability(spirv::kCapabilityBFloat16Matrix));
      return out_.type(spv::OpTypeFloat, {16, spirv::kBFloat16Encoding});
    case Scalar::I8: out_.require(spv::CapabilityInt8); return out_.type(spv::OpTypeInt, {8, 1});
    case Scalar::I32: return out_.type(spv::OpTypeInt, {32, 1});
    default: return out_.type_of(type);
  }
}

Id Arrays::declare_matrix(const Buffer& matrix) {
  out_.require("SPV_KHR_cooperative_matrix");
  out_.require(capability(spirv::kCapabilityMatrix));
  out_.require(spv::CapabilityVulkanMemoryModel);
  return out_.type(op(spirv::kOpTypeMatrix),
                   {component_type(matrix.type), out_.word(spv::ScopeSubgroup), out_.word(matrix.rows),
                    out_.word(matrix.size / matrix.rows), out_.word(static_cast<int>(matrix.role))});
}

Words Arrays::ordered(int buffer, Words operands) const {
  if (shader_.buffers[buffer].space == MemorySpace::Workgroup && out_.uses(spv::CapabilityVulkanMemoryModel))
    operands.push_back(spv::MemoryAccessNonPrivatePointerMask);
  return operands;
}

Id Arrays::pointer(const Place& place) {
  const Buffer& array = shader_.buffers[place.buffer];
  Words path = {variables_[place.buffer], place.vector};
  if (array.vector_width > 1) path.push_back(place.component);
  return out_.instruction(spv::OpAccessChain, out_.pointer_to(storage_of(array), element_type(array)), path);
}

Id Arrays::vector_pointer(int buffer, Id index) {
  return out_.instruction(spv::OpAccessChain, out_.pointer_to(spv::StorageClassWorkgroup, types_[buffer]),
                          {variables_[buffer], index});
}

Id Arrays::load(const Place& place) {
  const Buffer& array = shader_.buffers[place.buffer];
  const Id element = out_.instruction(spv::OpLoad, element_type(array), ordered(place.buffer, {pointer(place)}));
  const Id wanted = out_.type_of(array.type);
  return wanted == element_type(array) ? element : out_.instruction(spv::OpBitcast, wanted, {element});
}

void Arrays::store(const Place& place, Id element) {
  const Buffer& array = shader_.buffers[place.buffer];
  if (out_.type_of(array.type) != element_type(array))
    element = out_.instruction(spv::OpBitcast, element_type(array), {element});
  out_.statement(spv::OpStore, ordered(place.buffer, {pointer(place), element}));
}

Id Arrays::load_vector(int buffer, Id index) {
  return out_.instruction(spv::OpLoad, types_[buffer], ordered(buffer, {vector_pointer(buffer, index)}));
}

void Arrays::store_vector(int buffer, Id index, Id vector) {
  out_.statement(spv::OpStore, ordered(buffer, {vector_pointer(buffer, index), vector}));
}

void Arrays::emit_barrier(BarrierKind kind) {
  uint32_t semantics = spv::MemorySemanticsAcquireReleaseMask | spv::MemorySemanticsWorkgroupMemoryMask;
  if (kind == BarrierKind::Buffers) semantics |= spv::MemorySemanticsUniformMemoryMask;
  if (out_.uses(spv::CapabilityVulkanMemoryModel))
    semantics |= spv::MemorySemanticsMakeAvailableMask | spv::MemorySemanticsMakeVisibleMask;
  const Id scope = out_.word(kind == BarrierKind::Subgroup ? spv::ScopeSubgroup : spv::ScopeWorkgroup);
  out_.statement(spv::OpControlBarrier, {scope, scope, out_.word(semantics)});
}

void Arrays::emit_matrix_op(const Statement& statement, const Place& start) {
  const int matrix = statement.pointers[0].buffer;
  const Scalar type = shader_.buffers[matrix].type;
  const auto operand = [&](size_t number) {
    const int buffer = statement.pointers[number].buffer;
    return out_.instruction(spv::OpLoad, types_[buffer], {variables_[buffer]});
  };
  const auto set = [&](spv::Op code, const Words& operands) {
    out_.statement(spv::OpStore, {variables_[matrix], out_.instruction(code, types_[matrix], operands)});
  };
  const auto stride = [&] {
    const int width = shader_.buffers[start.buffer].vector_width;
    expect(start.component == out_.constant(Scalar::Index, 0) && statement.end->imm % width == 0,
           "a matrix's rows are whole vectors");
    return out_.word(statement.end->imm / width);
  };

  switch (statement.matrix) {
    case MatrixOp::Clear:
      return out_.statement(spv::OpStore,
                            {variables_[matrix], out_.composite(types_[matrix], {out_.zero(component_type(type))})});
    case MatrixOp::LoadRows:
    case MatrixOp::LoadColumns: {
      const Id layout = out_.word(statement.matrix == MatrixOp::LoadRows ? spirv::kRowMajor : spirv::kColumnMajor);
      return set(op(spirv::kOpMatrixLoad),
                 ordered(start.buffer, {vector_pointer(start.buffer, start.vector), layout, stride()}));
    }
    case MatrixOp::StoreRows:
      return out_.statement(op(spirv::kOpMatrixStore),
                            ordered(start.buffer, {vector_pointer(start.buffer, start.vector), operand(0),
                                                   out_.word(spirv::kRowMajor), stride()}));
    case MatrixOp::MultiplyAdd: {
      Words operands = {operand(1), operand(2), operand(0)};
      if (type == Scalar::I32) operands.push_back(spirv::kAllSignedComponents);
      return set(op(spirv::kOpMatrixMulAdd), operands);
    }
    case MatrixOp::Scale: return set(spv::OpFMul, {operand(0), operand(1)});
  }
}

void Arrays::add_needs(GpuFeatures& needs) const {
  for (const Buffer& buffer : shader_.buffers) {
    if (buffer.space == MemorySpace::Workgroup) needs.shared_bytes += buffer.size * out_.held_bits(buffer.type) / 8;
    if (buffer.space != MemorySpace::Matrix || buffer.role == MatrixRole::Accumulator) continue;
    MatrixShape& shape = matrices_of(needs, buffer.type);
    if (buffer.role == MatrixRole::Lhs) shape.m = buffer.rows;
    if (buffer.role == MatrixRole::Rhs) std::tie(shape.k, shape.n) = std::pair(buffer.rows, buffer.size / buffer.rows);
  }
}

}  // namespace canter::gpu
