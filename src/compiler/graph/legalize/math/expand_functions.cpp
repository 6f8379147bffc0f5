#include <cmath>

#include "compiler/graph/legalize/math/real.h"
#include "compiler/graph/legalize/passes.h"

namespace canter {
namespace {

using expr::Expr;

// The high half of the full product.
Expr multiply_high(Expr a, Expr b) {
  const int width = bit_width(a.dtype());
  if (width < 64) {
    const DType wide = (is_signed(a.dtype()) ? signed_type : unsigned_type)(2 * width);
    return (a.to(wide) * b.to(wide) >> width).to(a.dtype());
  }
  constexpr double kLowHalf = 0xFFFFFFFF;
  const Expr low = (a >> 32) * (b & kLowHalf) + ((a & kLowHalf) * (b & kLowHalf) >> 32);
  const Expr middle = (a & kLowHalf) * (b >> 32) + (low & kLowHalf);
  const Expr high = (a >> 32) * (b >> 32) + (low >> 32) + (middle >> 32);
  return is_signed(a.dtype()) ? high - select(a < 0, b, 0) - select(b < 0, a, 0) : high;
}

Expr next_after(const Node& node, Expr from, Expr to) {
  const DType dtype = from.dtype();
  if (bit_width(dtype) == 6) fail_at(node, ErrorKind::Unsupported, "it is not defined for " + to_string(node.type()));
  const Expr bits = from.bitcast(unsigned_type(bit_width(dtype)));
  const Expr stepped = select((from < to) == (from > 0), bits + 1, bits - 1);
  const Expr smallest = select(to < 0, bits.bits((uint64_t{1} << (bit_width(dtype) - 1)) + 1), 1);
  Expr next = select(from == 0, smallest, stepped).bitcast(dtype);
  if (info(dtype).specials == FloatSpecials::NanNegativeZero) next = select(is_nan(next) & (abs(from) < 1), 0, next);
  return select(is_nan(from) | is_nan(to), from + to, select(from == to, to, next));
}

std::optional<Expr> expand(const Node& node, Expr x, Expr y, DType roomy) {
  const auto in = [&](DType work, Expr (*function)(Expr)) { return function(x.to(work)).to(x.dtype()); };
  const DType work = x.dtype() == DType::F64 ? DType::F64 : DType::F32;
  switch (node.op) {
    case Op::Real:
    case Op::Conj: return x;
    case Op::Imag: return x.like(0);
    case Op::Square: return x * x;
    case Op::IsInf: return is_inf(x.to(work));
    case Op::IsPosInf: return x.to(work) == HUGE_VAL;
    case Op::IsNegInf: return x.to(work) == -HUGE_VAL;
    case Op::Mulhi: return multiply_high(x, y);
    case Op::NextAfter: return next_after(node, x, y);
    case Op::Atan: return atan2(x, 1);
    case Op::Acos: return in(work, expr::acos);
    case Op::Acosh: return in(work, expr::acosh);
    case Op::Asin: return in(work, expr::asin);
    case Op::Asinh: return in(work, expr::asinh);
    case Op::Atanh: return in(work, expr::atanh);
    case Op::Cosh: return in(work, expr::cosh);
    case Op::Sinh: return in(work, expr::sinh);
    case Op::BesselI1e: return in(roomy, expr::bessel_i1e);
    case Op::Digamma: return in(roomy, expr::digamma);
    case Op::Erfc: return in(roomy, expr::erfc);
    case Op::ErfInv: return in(roomy, expr::erf_inv);
    case Op::Lgamma: return in(roomy, expr::lgamma);
    case Op::Polygamma: return polygamma(x.to(roomy), y.to(roomy)).to(x.dtype());
    case Op::Zeta: return zeta(x.to(roomy), y.to(roomy)).to(x.dtype());
    default: return std::nullopt;
  }
}

}  // namespace

void expand_functions(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (is_core(node.op) || info(node.op).kind != OpKind::Elementwise) return std::nullopt;
    const std::optional<Expr> result = expand(node, {builder, node.operands[0]}, {builder, node.operands.back()},
                                              expr::roomy_type(builder.module(), node.operands[0].dtype()));
    if (!result) return std::nullopt;
    return Values{result->value()};
  });
}

}  // namespace canter
