// A SPIR-V module in the making: its types, constants and other declarations, each made once.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <spirv/unified1/spirv.hpp>
#include <string_view>
#include <vector>

#include "compiler/kernel/expr.h"

namespace canter::gpu {

using Id = uint32_t;
using Words = std::vector<uint32_t>;

void append(Words& code, spv::Op op, const Words& operands);

class Assembler {
 public:
  // `wide` says whether an Index takes 64 bits.
  explicit Assembler(bool wide) : wide_(wide) {}

  Id fresh() { return next_++; }
  // Where instruction() and statement() append.
  void write_to(Words& code) { code_ = &code; }
  Id instruction(spv::Op op, Id type, Words operands);
  void statement(spv::Op op, const Words& operands) { append(*code_, op, operands); }
  // An instruction of the GLSL.std.450 set.
  Id extended(uint32_t number, Id type, Words operands);

  // Integers narrower than 32 bits, and the bits of halves, are held sign-extended in 32.
  int held_bits(kernel::Scalar scalar) const;
  Id type_of(kernel::Scalar scalar);
  // `decorate` runs when the type is new.
  Id type(spv::Op op, const Words& operands, const std::function<void(Id)>& decorate = {});
  Id pointer_to(spv::StorageClass storage, Id pointee) { return type(spv::OpTypePointer, {storage, pointee}); }
  // The element's own type, if `width` is 1.
  Id vector_of(Id element, int width) {
    return width == 1 ? element : type(spv::OpTypeVector, {element, static_cast<uint32_t>(width)});
  }
  Id array_of(Id element, int64_t size) { return type(spv::OpTypeArray, {element, word(size)}); }
  Id constant(kernel::Scalar scalar, int64_t bits);
  Id word(int64_t value) { return constant(kernel::Scalar::I32, value); }
  Id zero(Id word_type) { return value(spv::OpConstant, word_type, {0}); }
  Id composite(Id composite_type, Words members);
  Id variable(spv::StorageClass storage, Id pointee, Id initial = 0);

  void annotate(spv::Op op, const Words& operands) { append(annotations_, op, operands); }
  void require(spv::Capability capability) { capabilities_.insert(capability); }
  bool uses(spv::Capability capability) const { return capabilities_.contains(capability); }
  void require(std::string_view extension) { extensions_.insert(extension); }
  // A note for the runtime, which drivers ignore.
  void add_note(std::string_view note);
  void set_mode(spv::ExecutionMode mode, Words operands);

  // The whole module, with `body` as its entry point's code.
  Words finish(const Words& body);

 private:
  static constexpr Id kEntry = 1;
  static constexpr Id kGlsl = 2;

  Id value(spv::Op op, Id value_type, Words operands);

  bool wide_;
  Id next_ = 3;
  Words* code_ = nullptr;
  std::set<spv::Capability> capabilities_ = {spv::CapabilityShader, spv::CapabilityPhysicalStorageBufferAddresses};
  std::set<std::string_view> extensions_;
  Words modes_, notes_, annotations_, declarations_, locals_;
  Words globals_;  // Their ids.
  std::map<Words, Id> declared_;
};

}  // namespace canter::gpu
