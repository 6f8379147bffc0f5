// A kernel as a sum of products. Every schedule for one starts from this.
//
//   for each batch, m, n:  epilogue(init + sum over k of lhs(batch, m, k) * rhs(batch, k, n))
#pragma once

#include <optional>

#include "compiler/kernel/kernel.h"

namespace canter::kernel {

struct Contraction {
  Scalar operand_type() const { return lhs->type; }
  Scalar accumulator_type() const { return reduce->type; }
  int64_t m_size() const;
  int64_t n_size() const;
  // Whether each element of both operands is used more often than unrolling can cover. If not, it is a GEMV.
  bool is_gemm() const;
  // The same sum, with the operands and their axes exchanged.
  Contraction transposed() const { return {reduce, multiply, rhs, lhs, batch, n, m, k}; }

  Expr reduce;    // The rest of the kernel is the epilogue.
  Kind multiply;  // Mul; WideMul for narrow operands; MulPairs or MulQuads once a schedule has put those in words.
  Expr lhs, rhs;  // Any expressions, so they include their fused producers.
  Exprs batch;    // The kernel's axes that both operands use, or neither. Each list is in the kernel's order.
  Exprs m, n;     // Those that only the LHS uses, and only the RHS.
  Exprs k;
};

// If the kernel's axes are parallel, and its one reduction is a sum of products with at least 32 bits.
std::optional<Contraction> find_contraction(const Kernel& kernel);

}  // namespace canter::kernel
