// The C API's tensors, beside our own specs.
#pragma once

#include <algorithm>
#include <string>

#include "abi/program.h"
#include "canter/canter.h"

namespace canter::bundle {

// It points into `spec`.
inline canter_tensor tensor_of(const TensorSpec& spec, void* data = nullptr) {
  return {static_cast<int32_t>(spec.dtype), static_cast<int32_t>(spec.shape.size()), spec.shape.data(), data};
}

// Throws if the tensor's type or shape is not valid.
TensorSpec spec_of(const canter_tensor& tensor);

// `wanted` is valid, and `given` may be anything.
inline bool same_type(const canter_tensor& given, const canter_tensor& wanted) {
  if (given.dtype != wanted.dtype || given.rank != wanted.rank) return false;
  if (given.shape == wanted.shape || wanted.rank == 0) return true;
  return given.shape != nullptr && std::equal(wanted.shape, wanted.shape + wanted.rank, given.shape);
}

// Throws "WHAT must be 2xf32, but is 3xf32", or that it has no data.
[[noreturn]] void refuse_tensor(const std::string& what, const canter_tensor& given, const canter_tensor& wanted);

// Whether memory at this address can hold elements of the type.
inline bool is_aligned(const void* data, DType dtype) {
  return (reinterpret_cast<uintptr_t>(data) & (byte_width(part_type(dtype)) - 1)) == 0;
}

}  // namespace canter::bundle
