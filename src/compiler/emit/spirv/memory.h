// A shader's way to its buffers: push constants, then the table of addresses, then the elements.
#pragma once

#include "abi/shader.h"
#include "compiler/emit/spirv/assembler.h"

namespace canter::gpu {

class Memory {
 public:
  // Emits what reads the addresses. `misalignments` says how many bytes past a multiple of 16 each buffer starts.
  // With `is_coherent`, a barrier can make one invocation's stores visible to another.
  Memory(Assembler& out, const GpuFeatures& features, std::vector<int> misalignments, bool is_coherent);

  // Word `number` of the PushConstants, after the table's address.
  Id push_constant(int number);

  bool has_access(kernel::Scalar type) const;
  // How many bytes past a multiple of `alignment` the buffer starts.
  int misalignment(int buffer, int alignment = 4) const { return misalignments_[buffer] % alignment; }

  // For a type that the device has access to. `from_word` counts from the word in which the buffer starts.
  Id load(int buffer, kernel::Scalar type, Id index, bool from_word = false);
  void store(int buffer, kernel::Scalar type, Id index, Id value);

  // Vector number `index`, of `width` words, of a buffer that is aligned for them.
  Id load_vector(int buffer, int width, Id index);
  void store_vector(int buffer, int width, Id index, Id vector);
  Id word_pointer(int buffer, Id index) { return pointer(buffer, kernel::Scalar::I32, index, false); }

  // For narrow elements without access, whose words other invocations change at the same time.
  Id load_shared_word(int buffer, Id index);
  void store_in_word(int buffer, Id index, Id others_mask, Id bits);

 private:
  Id element_type(kernel::Scalar type);
  Id array_pointer(Id element, uint32_t stride);
  Id pointer(int buffer, kernel::Scalar type, Id index, bool from_word, int width = 1);

  Assembler& out_;
  const GpuFeatures& features_;
  std::vector<int> misalignments_;
  bool is_coherent_;
  Id address_type_;  // Two words, since not every device has 64-bit integers.
  Id push_constants_ = 0;
  Words addresses_;
};

}  // namespace canter::gpu
