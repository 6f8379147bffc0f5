// Float formats narrower than f32. A kernel holds them as their bits, and computes on them in f32.
#pragma once

#include "compiler/kernel/expr.h"
#include "support/dtype.h"

namespace canter::kernel {

// The f32 that `code` stands for, by integer arithmetic alone.
Expr decode_bits(DType format, Expr code);

// The code nearest to the f32 or f64 `x`, ties to even, by integer arithmetic alone.
Expr encode_bits(DType format, Expr x);

// Rounds the f32 or f64 `x` as reduce_precision does. `source` is the format that x came from.
Expr reduce_precision(Expr x, DType source, int exponent_bits, int mantissa_bits);

Expr sign_bit_of(Expr x);  // The bits of a float, without all but the sign.
Expr with_sign_of(Expr magnitude, Expr x);

}  // namespace canter::kernel
