// What both writers of a CPU's machine code do with expressions before they choose instructions.
#pragma once

#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

// A node in terms of others, if the target has no instruction for it.
Expr expand_for(const Target& target, Expr node);

// Whether it is a cast of a whole vector to BF16 that the target has an instruction for. That instruction flushes
// subnormals, so the emitter adds a slower way for a vector that has one.
bool narrows_by_instruction(const Target& target, Expr node);
constexpr int kSubnormalClass = 0x20;  // As vfpclass numbers it.

// The row of Target::dots for a MulPairs, a MulQuads or a MulMatrices.
DotInstruction instruction_for(Expr node);

// The sums that a Fold adds to in each step, in the order in which they were made. Unrolled steps share their loads,
// which fit in registers only if one step is done before the next begins.
Exprs accumulations_of(Expr fold);

}  // namespace canter::cpu
