#include <cmath>
#include <numbers>

#include "compiler/graph/legalize/math/real.h"
#include "compiler/graph/legalize/pipeline.h"

namespace canter::expr {
namespace {

using std::numbers::ln2;

constexpr double kOneIsLost = 0x1p28;  // From here on, x * x + 1 is x * x.
constexpr double kOneSided = 20;       // From here on, exp(-x) is lost beside exp(x).

Expr cosine_of_arcsine(Expr x) { return sqrt((1 - x) * (1 + x)); }

// exp(x) / 2, finite wherever the result is.
Expr half_exp(Expr x) {
  const Expr root = exp(0.5 * x);
  return select(x < 80, 0.5 * exp(x), 0.5 * root * root);
}

}  // namespace

Expr asin(Expr x) { return atan2(x, cosine_of_arcsine(x)); }
Expr acos(Expr x) { return atan2(cosine_of_arcsine(x), x); }

Expr asinh(Expr x) {
  const Expr a = abs(x);
  return with_sign(select(a < kOneIsLost, log1p(a + a * a / (1 + sqrt(1 + a * a))), log(a) + ln2), x);
}

Expr acosh(Expr x) {
  const Expr above = x - 1;
  return select(x < kOneIsLost, log1p(above + sqrt(above) * sqrt(x + 1)), log(x) + ln2);
}

Expr atanh(Expr x) {
  const Expr a = abs(x);
  return with_sign(select(a > 1, NAN, 0.5 * log1p(2 * a / (1 - a))), x);
}

Expr sinh(Expr x) {
  const Expr a = abs(x);
  const Expr e = expm1(a);
  return with_sign(select(a < kOneSided, 0.5 * (e + e / (e + 1)), half_exp(a)), x);
}

Expr cosh(Expr x) {
  const Expr half = half_exp(abs(x));
  return half + 0.25 / half;
}

Expr hypot(Expr x, Expr y) {
  // Scaling by a power of two keeps the squares in range and rounds nothing.
  const double far = x.dtype() == DType::F64 ? 0x1p500 : 0x1p60;
  const double step = x.dtype() == DType::F64 ? 0x1p600 : 0x1p90;
  const Expr larger = max(abs(x), abs(y));
  const Expr scale = select(larger > far, 1 / step, select(larger < 1 / far, step, x.like(1)));
  const Expr a = x * scale;
  const Expr b = y * scale;
  return select(is_inf(x) | is_inf(y), HUGE_VAL, sqrt(a * a + b * b) / scale);
}

DType roomy_type(const Module& module, DType dtype) {
  return module.attributes.flag(kWithoutF64) && dtype != DType::F64 ? DType::F32 : DType::F64;
}

}  // namespace canter::expr
