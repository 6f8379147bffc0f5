// Building a dot_general.
#pragma once

#include "compiler/graph/ir/builder.h"
#include "compiler/graph/ir/dimensions.h"

namespace canter {

struct Factor {
  Value value;
  Ints batching;
  Ints contracting;

  Ints free() const { return other_dimensions(value.type().rank(), concatenated(batching, contracting)); }
};

// Factors of different types are first converted to the result's.
Value dot(Builder& builder, const Factor& lhs, const Factor& rhs, DType dtype);

}  // namespace canter
