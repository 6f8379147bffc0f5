#include "kernel/compensated.h"

#include <cmath>

namespace canter::kernel {
namespace {

constexpr int64_t kLongestPlainScan = 32;  // Elements. Up to here a plain sum is about as good as a pairwise one.

// The error of an infinite total is NaN, which must not spread to the totals after it.
Expr finite_or_zero(Expr error) { return select(unary(Kind::Abs, error) < error.like(INFINITY), error, error.like(0)); }

}  // namespace

bool needs_compensation(Expr node, int64_t length) {
  if (!node.is(Kind::Scan) || !is_real(node->type) || length <= kLongestPlainScan) return false;
  const auto op = static_cast<Kind>(node->imm);
  return op == Kind::Add || op == Kind::Mul;
}

Compensated combine_compensated(Kind op, Compensated before, Expr x) {
  Expr base = before.total;
  Expr addend = x - before.error;
  if (op == Kind::Mul) {
    base = before.total * x;
    const Expr excess = mul_add(-before.total, x, base);  // What rounding added to the product.
    addend = -finite_or_zero(mul_add(before.error, x, excess));
  }
  const Expr total = base + addend;
  return {total, finite_or_zero((total - base) - addend)};
}

}  // namespace canter::kernel
