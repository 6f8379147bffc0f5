// Elementary functions as plain arithmetic, so that they vectorise on any target.
#pragma once

#include <string>

#include "compiler/kernel/expr.h"

namespace canter::kernel {

enum class MathFunction : uint8_t { Exp, Expm1, Log, Log1p, Tanh, Erf, Sin, Cos, Tan, Atan2, Pow, Cbrt, Fmod };

inline Expr math(MathFunction function, std::initializer_list<Expr> args) {
  return make(Kind::Math, (*args.begin())->type, args, static_cast<int64_t>(function));
}

// The arithmetic of a Math node. It leaves rare arguments, and rare functions, to Library nodes. `fused` says
// whether MulAdd rounds once.
Expr expand_math(Expr node, bool fused);

// A Scale node as two multiplications, for targets with no such instruction. The exponent is a whole number of at
// most twice the format's range.
Expr expand_scale(Expr node);

// The C function that a Library node calls.
std::string library_name(Expr node);

}  // namespace canter::kernel
