// Float formats narrower than f32. A kernel computes on them in f32, and holds those of 8 bits or fewer as integers.
#pragma once

#include "compiler/kernel/expr.h"
#include "support/dtype.h"

namespace canter::kernel {

DType format_of(Scalar floating);

// Whether the node is a Cast to or from F16 or BF16.
inline bool is_half_cast(Expr node) { return node.is(Kind::Cast) && (is_half(node->type) || is_half(node[0]->type)); }
// Such a Cast, for a target that has no instruction for it.
Expr expand_half_cast(Expr node);
// A WideMul, for code that uses no dot instruction.
inline Expr expand_wide_mul(Expr node) {
  const auto widened = [&](size_t operand, int flag) {
    return make((node->imm & flag) != 0 ? Kind::UCast : Kind::Cast, node->type, {node[operand]});
  };
  return widened(0, kUnsignedFirst) * widened(1, kUnsignedSecond);
}

// The f32 that `code` stands for, by integer arithmetic alone.
Expr decode_bits(DType format, Expr code);

// The code nearest to the f32 or f64 `x`, ties to even, by integer arithmetic alone.
Expr encode_bits(DType format, Expr x);

// Rounds the f32 or f64 `x` as reduce_precision does. `source` is the format that x came from.
Expr reduce_precision(Expr x, DType source, int exponent_bits, int mantissa_bits);

Expr sign_bit_of(Expr x);  // The bits of a float, without all but the sign.
Expr with_sign_of(Expr magnitude, Expr x);

}  // namespace canter::kernel
