// The types of values in a graph.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "support/dtype.h"

namespace canter {

constexpr int64_t kDynamic = -1;  // A size that is not known until the arguments are.

// The parameters of !quant.uniform. The tensor's dtype is the storage type.
struct Quantization {
  DType expressed = DType::F32;
  int64_t storage_min = 0;
  int64_t storage_max = 0;
  int64_t axis = -1;  // -1 for one scale per tensor.
  std::vector<double> scales;
  Ints zero_points;
  bool operator==(const Quantization&) const = default;
};

// A tensor, a token (dtype Token, no dimensions) or a tuple.
struct Type {
  DType dtype = DType::F32;
  bool is_buffer = false;  // A memref: a tensor that custom calls may change in place. The passes make it a tensor.
  Ints shape;
  std::shared_ptr<const Quantization> quantization;
  std::shared_ptr<const std::vector<Type>> tuple;  // Set for tuples alone.
  std::shared_ptr<const Ints> bounds;  // The most that each dynamic size may be. Only the verifier reads it.

  Type() = default;
  Type(DType element, Ints sizes) : dtype(element), shape(std::move(sizes)) {}

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  int64_t size() const { return product(shape); }
  int64_t bytes() const { return size() * byte_width(dtype); }
  bool is_static() const;  // No size is kDynamic, here or in a tuple's members.
  // The same elements in another shape.
  Type with_shape(Ints sizes) const;
  bool operator==(const Type& other) const;
};

Type tuple_type(std::vector<Type> members);

// Throws if a size is negative but not kDynamic, or if there are more elements than the limit.
void check_size(const Type& type);

// "[2, 3]", for messages.
std::string to_string(const Ints& values);

std::string to_string(const Type& type);
std::string to_string(const std::vector<Type>& types);  // In parentheses.

}  // namespace canter
