// A shader's way to its buffers: push constants, then the table of addresses, then the elements.
#pragma once

#include "abi/shader.h"
#include "compiler/emit/spirv/assembler.h"

namespace canter::gpu {

class Memory {
 public:
  // Emits what reads the addresses. `misalignments` says how many bytes past a whole word each buffer starts.
  Memory(Assembler& out, const GpuFeatures& features, std::vector<int> misalignments);

  // Word `number` of the PushConstants, after the table's address.
  Id push_constant(int number);

  bool has_access(kernel::Scalar type) const;
  int misalignment(int buffer) const { return misalignments_[buffer]; }

  // For a type that the device has access to. `from_word` counts from the word in which the buffer starts.
  Id load(int buffer, kernel::Scalar type, Id index, bool from_word = false);
  void store(int buffer, kernel::Scalar type, Id index, Id value);

  // For narrow elements without access, whose words other invocations change at the same time.
  Id load_shared_word(int buffer, Id index);
  void store_in_word(int buffer, Id index, Id others_mask, Id bits);

 private:
  Id element_type(kernel::Scalar type);
  Id array_pointer(Id element, uint32_t stride);
  Id pointer(int buffer, kernel::Scalar type, Id index, bool from_word);

  Assembler& out_;
  const GpuFeatures& features_;
  std::vector<int> misalignments_;
  Id address_type_;  // Two words, since not every device has 64-bit integers.
  Id push_constants_ = 0;
  Words addresses_;
};

}  // namespace canter::gpu
