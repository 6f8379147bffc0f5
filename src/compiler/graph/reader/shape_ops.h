// The ops of MLIR's arith, tensor, shape and cf dialects with which torch-mlir and CHLO's lowering work out sizes.
// Each becomes StableHLO as it is read. A scalar is a tensor of rank 0, an index is an i64, and a witness is an i1.
#pragma once

#include <optional>
#include <string_view>

#include "compiler/graph/ir/builder.h"

namespace canter {

struct ShapeOp {
  std::string_view name;
  Values operands;
  Attributes attributes;
  std::optional<Type> result;  // If the text gives it.
};

bool is_shape_op(std::string_view name);

// Appends the ops that compute the result, and returns it, or null if there is none.
Value build_shape_op(Builder& builder, const ShapeOp& op);

}  // namespace canter
