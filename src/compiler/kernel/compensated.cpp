#include "compiler/kernel/compensated.h"

#include <cmath>

namespace canter::kernel {
namespace {

constexpr int64_t kLongestPlainScan = 16;  // Steps. Up to here a plain sum is about as good as a pairwise one.

// The error of an infinite total is NaN, which must not spread to the totals after it.
Expr finite_or_zero(Expr error) { return select(unary(Kind::Abs, error) < error.like(INFINITY), error, error.like(0)); }

// The upper half of the significand. Products of such halves are exact.
Expr upper_half(Expr x) {
  const int low_bits = x->type == Scalar::F32 ? 12 : 27;
  return bitcast(bits(x) & -(int64_t{1} << low_bits), x->type);
}

// What rounding added to a * b to make `product`. Without FMA, this is Dekker's way.
Expr product_excess(Expr a, Expr b, Expr product, bool has_fma) {
  if (has_fma) return mul_add(-a, b, product);
  const Expr a_high = upper_half(a);
  const Expr b_high = upper_half(b);
  const Expr a_low = a - a_high;
  const Expr b_low = b - b_high;
  return product - a_high * b_high - a_high * b_low - a_low * b_high - a_low * b_low;
}

}  // namespace

bool needs_compensation(Expr node, int64_t steps) {
  if (!node.is(Kind::Scan) || !is_real(node->type) || steps <= kLongestPlainScan) return false;
  const auto op = static_cast<Kind>(node->imm);
  return op == Kind::Add || op == Kind::Mul;
}

Compensated combine_compensated(Kind op, Compensated before, Expr x, bool has_fma) {
  Expr base = before.total;
  Expr addend = x - before.error;
  if (op == Kind::Mul) {
    base = before.total * x;
    const Expr excess = product_excess(before.total, x, base, has_fma);
    addend = -finite_or_zero(mul_add(before.error, x, excess));
  }
  const Expr total = base + addend;
  return {total, finite_or_zero((total - base) - addend)};
}

}  // namespace canter::kernel
