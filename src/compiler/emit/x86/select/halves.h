// Vectors that are wider than a register, such as sixteen f64s among f32s, are computed half by half.
#pragma once

#include "compiler/kernel/traverse.h"
#include "compiler/loops/procedure.h"

namespace canter::cpu::x86 {

// Of one lane, in a vector.
int element_bytes(Expr expr);
// Of the widest lanes that the node reads or gives.
int working_bytes(Expr node);
// Whether its value takes more than a register.
bool is_wide(Expr expr);
// Whether it or what it reads does.
bool needs_halving(Expr node);

class Halves {
 public:
  // The lower (0) or the upper (1) lanes. A scalar stays as it is.
  Expr of(Expr expr, int half);
  // The same, never as a shuffle of the node itself.
  Expr rebuilt(Expr node, int half);

 private:
  std::array<kernel::ExprMap<Expr>, 2> known_;
};

}  // namespace canter::cpu::x86
