// The evaluator's values, and walks over their indices.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "compiler/graph/ir/dimensions.h"

namespace canter::eval {

// An element's encoding, zero-extended.
using Bits = uint64_t;

struct Tensor {
  DType dtype = DType::F32;
  Ints shape;
  std::vector<Bits> elements;  // Row-major.

  Tensor() = default;
  explicit Tensor(const Type& type, Bits fill = 0)
      : dtype(type.dtype), shape(type.shape), elements(type.size(), fill) {}

  size_t offset(const Ints& index) const {
    size_t result = 0;
    for (size_t i = 0; i < shape.size(); ++i) result = result * shape[i] + index[i];
    return result;
  }
  bool contains(const Ints& index) const {
    for (size_t i = 0; i < shape.size(); ++i) {
      if (index[i] < 0 || index[i] >= shape[i]) return false;
    }
    return true;
  }
  Bits& operator[](const Ints& index) { return elements[offset(index)]; }
  Bits operator[](const Ints& index) const { return elements[offset(index)]; }
};

using Operands = std::vector<const Tensor*>;

// Runs one of the current node's regions on scalars.
using ScalarCall = std::function<std::vector<Bits>(const Region& region, const std::vector<Bits>& arguments)>;

// Visits every index of `shape` in row-major order.
template <typename Visit>
void for_each_index(const Ints& shape, const Visit& visit) {
  Ints index(shape.size(), 0);
  for (int64_t left = product(shape); left > 0; --left) {
    visit(std::as_const(index));
    for (size_t i = shape.size(); i-- > 0;) {
      if (++index[i] < shape[i]) break;
      index[i] = 0;
    }
  }
}

// The tensor whose element at each index is `element(index)`.
template <typename Element>
Tensor generate(const Type& type, const Element& element) {
  Tensor result(type);
  size_t next = 0;
  for_each_index(type.shape, [&](const Ints& index) { result.elements[next++] = element(index); });
  return result;
}

// An integer array attribute, or `size` times `fill` where it is missing or empty.
inline Ints ints_or(const Node& node, std::string_view name, size_t size = 0, int64_t fill = 0) {
  const bool given = node.attributes.find(name) != nullptr && !node.attributes.ints(name).empty();
  return given ? node.attributes.ints(name) : Ints(size, fill);
}

// index[dimensions[i]] = values[from + i] for each i.
inline void place(Ints& index, const Ints& dimensions, const Ints& values, size_t from = 0) {
  for (size_t i = 0; i < dimensions.size(); ++i) index[dimensions[i]] = values[from + i];
}

// movement.cpp: ops that only move elements.
Tensor evaluate_movement(const Node& node, const Operands& operands);
std::vector<Tensor> evaluate_scatter(const Node& node, const Operands& operands, const ScalarCall& call);

// reductions.cpp: ops that combine elements.
std::vector<Tensor> evaluate_reduction(const Node& node, const Operands& operands, const ScalarCall& call);

}  // namespace canter::eval
