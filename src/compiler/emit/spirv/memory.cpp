#include "compiler/emit/spirv/memory.h"

namespace canter::gpu {
namespace {

using kernel::Scalar;

constexpr spv::StorageClass kDevice = spv::StorageClassPhysicalStorageBuffer;

}  // namespace

Memory::Memory(Assembler& out, const GpuFeatures& features, std::vector<int> misalignments, bool is_coherent)
    : out_(out),
      features_(features),
      misalignments_(std::move(misalignments)),
      is_coherent_(is_coherent),
      address_type_(out.type(spv::OpTypeVector, {out.type_of(Scalar::I32), 2})) {
  const Id word = out.type_of(Scalar::I32);
  const Id block = out.type(spv::OpTypeStruct, {address_type_, word, word, word}, [&](Id id) {
    out.annotate(spv::OpDecorate, {id, spv::DecorationBlock});
    for (const uint32_t member : {0, 1, 2, 3})
      out.annotate(spv::OpMemberDecorate, {id, member, spv::DecorationOffset, member == 0 ? 0 : 4 * member + 4});
  });
  push_constants_ = out.variable(spv::StorageClassPushConstant, block);
  const Id field = out.instruction(spv::OpAccessChain, out.pointer_to(spv::StorageClassPushConstant, address_type_),
                                   {push_constants_, out.word(0)});
  const Id table = out.instruction(spv::OpBitcast, array_pointer(address_type_, 8),
                                   {out.instruction(spv::OpLoad, address_type_, {field})});
  for (int64_t i = 0; i < std::ssize(misalignments_); ++i) {
    const Id entry =
        out.instruction(spv::OpAccessChain, out.pointer_to(kDevice, address_type_), {table, out.word(0), out.word(i)});
    addresses_.push_back(out.instruction(spv::OpLoad, address_type_, {entry, spv::MemoryAccessAlignedMask, 8}));
  }
}

Id Memory::push_constant(int number) {
  const Id word = out_.type_of(Scalar::I32);
  const Id field = out_.instruction(spv::OpAccessChain, out_.pointer_to(spv::StorageClassPushConstant, word),
                                    {push_constants_, out_.word(number + 1)});
  return out_.instruction(spv::OpLoad, word, {field});
}

bool Memory::has_access(Scalar type) const {
  return bits_of(type) >= 32 || (features_.int64 && (type == Scalar::I8 ? features_.storage8 : features_.storage16));
}

Id Memory::element_type(Scalar type) {
  if (bits_of(type) >= 32) return out_.type_of(type);
  out_.require(type == Scalar::I8 ? spv::CapabilityStorageBuffer8BitAccess : spv::CapabilityStorageBuffer16BitAccess);
  return out_.type(spv::OpTypeInt, {static_cast<uint32_t>(bits_of(type)), 0});
}

Id Memory::array_pointer(Id element, uint32_t stride) {
  const Id array = out_.type(spv::OpTypeRuntimeArray, {element},
                             [&](Id id) { out_.annotate(spv::OpDecorate, {id, spv::DecorationArrayStride, stride}); });
  return out_.pointer_to(kDevice, out_.type(spv::OpTypeStruct, {array}, [&](Id id) {
    out_.annotate(spv::OpDecorate, {id, spv::DecorationBlock});
    out_.annotate(spv::OpMemberDecorate, {id, 0, spv::DecorationOffset, 0});
    if (is_coherent_) out_.annotate(spv::OpMemberDecorate, {id, 0, spv::DecorationCoherent});
  }));
}

Id Memory::pointer(int buffer, Scalar type, Id index, bool from_word, int width) {
  Id address = addresses_[buffer];
  if (from_word && misalignment(buffer) != 0)
    address = out_.instruction(spv::OpBitwiseAnd, address_type_,
                               {address, out_.composite(address_type_, {out_.word(-4), out_.word(-1)})});
  const Id element = out_.vector_of(element_type(type), width);
  const int stride = bytes_of(type) * width;
  auto as_integer = [&] { return out_.instruction(spv::OpBitcast, out_.type_of(Scalar::I64), {address}); };
  // AMD's GPUs add an unsigned 32-bit offset for nothing. Without 64-bit integers, a signed index has to do.
  const bool is_narrow = out_.held_bits(Scalar::Index) == 32;
  if (is_narrow && (!features_.int64 || features_.family.empty())) {
    // The validator refuses a bitcast to a pointer to narrow elements.
    const Id type_id = array_pointer(element, stride);
    const Id array = bits_of(type) >= 32 ? out_.instruction(spv::OpBitcast, type_id, {address})
                                         : out_.instruction(spv::OpConvertUToPtr, type_id, {as_integer()});
    return out_.instruction(spv::OpAccessChain, out_.pointer_to(kDevice, element), {array, out_.word(0), index});
  }
  // Some drivers work out an access chain's offset in 32 bits.
  const Id wide = out_.type_of(Scalar::I64);
  Id offset = out_.instruction(spv::OpIMul, out_.type_of(Scalar::Index), {index, out_.constant(Scalar::Index, stride)});
  if (is_narrow) offset = out_.instruction(spv::OpUConvert, wide, {offset});
  return out_.instruction(spv::OpConvertUToPtr, out_.pointer_to(kDevice, element),
                          {out_.instruction(spv::OpIAdd, wide, {as_integer(), offset})});
}

Id Memory::load(int buffer, Scalar type, Id index, bool from_word) {
  const Id value = out_.instruction(
      spv::OpLoad, element_type(type),
      {pointer(buffer, type, index, from_word), spv::MemoryAccessAlignedMask, static_cast<uint32_t>(bytes_of(type))});
  return bits_of(type) >= 32 ? value : out_.instruction(spv::OpSConvert, out_.type_of(type), {value});
}

void Memory::store(int buffer, Scalar type, Id index, Id value) {
  if (bits_of(type) < 32) value = out_.instruction(spv::OpUConvert, element_type(type), {value});
  out_.statement(spv::OpStore, {pointer(buffer, type, index, false), value, spv::MemoryAccessAlignedMask,
                                static_cast<uint32_t>(bytes_of(type))});
}

Id Memory::load_vector(int buffer, int width, Id index) {
  return out_.instruction(
      spv::OpLoad, out_.vector_of(out_.type_of(Scalar::I32), width),
      {pointer(buffer, Scalar::I32, index, false, width), spv::MemoryAccessAlignedMask, 4U * width});
}

void Memory::store_vector(int buffer, int width, Id index, Id vector) {
  out_.statement(spv::OpStore,
                 {pointer(buffer, Scalar::I32, index, false, width), vector, spv::MemoryAccessAlignedMask, 4U * width});
}

Id Memory::load_shared_word(int buffer, Id index) {
  return out_.instruction(spv::OpAtomicLoad, out_.type_of(Scalar::I32),
                          {pointer(buffer, Scalar::I32, index, true), out_.word(spv::ScopeDevice), out_.word(0)});
}

void Memory::store_in_word(int buffer, Id index, Id others_mask, Id bits) {
  const Id word = pointer(buffer, Scalar::I32, index, true);
  for (const auto& [op, operand] : {std::pair(spv::OpAtomicAnd, others_mask), std::pair(spv::OpAtomicOr, bits)})
    out_.instruction(op, out_.type_of(Scalar::I32), {word, out_.word(spv::ScopeDevice), out_.word(0), operand});
}

}  // namespace canter::gpu
