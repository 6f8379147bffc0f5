// A tensor as (codes - zero point) * scale, however the program spells that.
#pragma once

#include <optional>

#include "compiler/graph/ir/builder.h"

namespace canter {

// The least and the greatest that a tensor's elements can be, NaN aside.
struct Bounds {
  double lowest, highest;

  double magnitude() const { return std::max(-lowest, highest); }
  bool fit(DType integer) const;
  Bounds operator+(const Bounds& other) const { return {lowest + other.lowest, highest + other.highest}; }
  Bounds operator-(const Bounds& other) const { return {lowest - other.highest, highest - other.lowest}; }
};

// The zero point and the scale have the codes' rank, and a size of 1 along each dimension where they do not vary.
struct Dequantised {
  Value codes;  // Integers.
  Value zero;   // I32s.
  Value scale;  // F32s or F64s, or null for 1.
  Bounds code_bounds, zero_bounds;
};

// Nothing unless the codes and the zero point are known to be integers of at most 16 bits, and no step rounds to less
// than f32. It may leave unused nodes.
std::optional<Dequantised> find_dequantised(Builder& builder, Value x);

// A binary op on values of one rank, each of which is broadcast along its dimensions of size 1.
Value broadcasting(Builder& builder, Op op, Value a, Value b);

}  // namespace canter
