#include "compiler/graph/legalize/expr.h"

#include <cmath>

namespace canter::expr {

Expr Expr::like(Expr other) const {
  if (!other.is_number()) return other;
  return {*builder_, builder_->splat(value_.type(), other.number_)};
}

Expr Expr::bits(uint64_t encoding) const {
  return {*builder_, builder_->constant(Literal::splat_bits(value_.type(), encoding))};
}

Expr apply(Op op, Expr x) { return {x.builder(), x.builder().unary(op, x.value())}; }

Expr apply(Op op, Expr a, Expr b) {
  const Expr model = a.is_number() ? b : a;
  return {model.builder(), model.builder().binary(op, model.like(a).value(), model.like(b).value())};
}

Expr compare(const char* direction, Expr a, Expr b) {
  const Expr model = a.is_number() ? b : a;
  return {model.builder(), model.builder().compare(direction, model.like(a).value(), model.like(b).value())};
}

Expr select(Expr condition, Expr a, Expr b) {
  const Expr model = a.is_number() ? b : a;
  return {model.builder(), model.builder().select(condition.value(), model.like(a).value(), model.like(b).value())};
}

Expr is_inf(Expr x) { return abs(x) == HUGE_VAL; }

Expr is_negative(Expr x) { return x.bitcast(signed_type(bit_width(x.dtype()))) < 0; }

Expr with_sign(Expr magnitude, Expr sign) { return select(is_negative(sign), -magnitude, magnitude); }

}  // namespace canter::expr
