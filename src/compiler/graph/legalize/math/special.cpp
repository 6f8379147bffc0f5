// The error, gamma and Bessel functions, from series whose coefficients have closed forms. In f32, which GPUs use, the
// two common ones have short polynomials instead.
#include <cmath>
#include <numbers>
#include <span>

#include "compiler/graph/legalize/math/real.h"

namespace canter::expr {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;

// B(2), B(4) and so on. With them, the asymptotic series below are exact to f64 from kAsymptotic on.
constexpr double kBernoulli[] = {1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,     5.0 / 66,
                                 -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798, -174611.0 / 330};
constexpr int kBernoulliCount = std::size(kBernoulli);
constexpr int kAsymptotic = 10;

// Half of those terms make the gamma functions exact to f32 from 4 on. A shorter way there cancels less.
int gamma_shift(Expr x) { return x.dtype() == DType::F64 ? kAsymptotic : 4; }
int gamma_terms(Expr x) { return x.dtype() == DType::F64 ? kBernoulliCount : kBernoulliCount / 2; }

// Interpolants at Chebyshev points, with relative errors below 1e-8. The constant comes first.
// erfc(x) exp(x^2) / t in t - 0.5, where t = 2 / (2 + x), for x from 0.5 to 10.1.
constexpr double kScaledErfc[] = {0.510791354,  0.687160663, 0.558943626,  0.14577251,    -0.172039952,
                                  -0.103824565, 0.09758468,  0.0562251717, -0.0688257666, -0.0259241631};
// erf_inv(x) / x, in the variables of Giles (2010): with w = -log(1 - x^2), w - 2.5 below 5 and sqrt(w) - 3 above.
constexpr double kErfInvMiddle[] = {1.50140936,      0.246640279,     -0.00417739288, -0.00125272639, 0.000218349386,
                                    -4.97241969e-06, -3.46398527e-06, 4.68131347e-07, 2.33359673e-08, -8.93192592e-09};
constexpr double kErfInvTail[] = {2.8329768,      1.00167505,    0.00944569745,  -0.00763886613, 0.00568311856,
                                  -0.00358918537, 0.00149596777, -7.3407899e-05, -0.00031884785, 0.000127476386};

Expr polynomial(Expr x, std::span<const double> coefficients) {
  Expr sum = x.like(coefficients.back());
  for (size_t k = coefficients.size() - 1; k-- > 0;) sum = sum * x + coefficients[k];
  return sum;
}

// The sum of coefficient(k) * x^k for k below `terms`.
Expr series(Expr x, int terms, double (*coefficient)(int k)) {
  Expr sum = x.like(coefficient(terms - 1));
  for (int k = terms - 2; k >= 0; --k) sum = sum * x + coefficient(k);
  return sum;
}

// exp(-x * x), without the error of rounding the square.
Expr gaussian(Expr x) {
  // A head of so few bits has an exact square.
  const Expr head = x.dtype() == DType::F64 ? x.to(DType::F32).to(DType::F64) : floor(x * 256) / 256;
  return exp(-head * head) * exp((head - x) * (head + x));
}

// For x of at least 0.5: the trapezoidal rule on an integral for erfc, with the residue of its pole (Chiarella and
// Reichel, 1968). The error is about exp(-pi^2 / kStep^2).
Expr erfc_tail(Expr x) {
  constexpr double kStep = 0.5;
  constexpr double kUnderflow = 28;
  x = min(x, kUnderflow);
  Expr sum = x.like(0);
  for (int n = 13; n > 0; --n) sum = sum + std::exp(-n * n * kStep * kStep) / (x * x + n * n * kStep * kStep);
  const Expr pole = select(x < pi / kStep, 2 / expm1(2 * pi / kStep * x), 0);
  return 2 * kStep / pi * x * (sum + 0.5 / (x * x)) * gaussian(x) - pole;
}

Expr erfc_tail_in_f32(Expr x) {
  constexpr double kUnderflow = 10.1;
  x = min(x, kUnderflow);
  const Expr t = 2 / (2 + x);
  return t * polynomial(t - 0.5, kScaledErfc) * gaussian(x);
}

Expr erf_inv_in_f32(Expr x) {
  const Expr w = -log((1 - x) * (1 + x));
  const Expr ratio = select(w < 5, polynomial(w - 2.5, kErfInvMiddle), polynomial(sqrt(w) - 3, kErfInvTail));
  return select(abs(x) == 1, HUGE_VAL, ratio) * x;
}

// x less the nearest integer, so that functions of period 1 lose nothing.
Expr fraction(Expr x) { return x - apply(Op::RoundNearestEven, x); }

Expr is_pole(Expr x) { return (x <= 0) & (x == floor(x)); }

// The Euler-Maclaurin formula, after the first terms.
Expr positive_zeta(Expr s, Expr q) {
  const Expr z = q + kAsymptotic;
  Expr correction = z / (s - 1) + 0.5;
  Expr term = s / (2 * z);
  for (int k = 0; k < kBernoulliCount; ++k) {
    correction = correction + kBernoulli[k] * term;
    term = term * (s + (2 * k + 1)) * (s + (2 * k + 2)) / (z * z * ((2 * k + 3) * (2 * k + 4)));
  }
  const Expr power = pow(z, -s);
  Expr sum = select(power == 0, 0, power * correction);
  for (int i = kAsymptotic - 1; i >= 0; --i) sum = sum + pow(q + i, -s);
  return sum;
}

}  // namespace

Expr erfc(Expr x) {
  return select(x < 0.5, 1 - apply(Op::Erf, x), x.dtype() == DType::F64 ? erfc_tail(x) : erfc_tail_in_f32(x));
}

Expr erf_inv(Expr x) {
  if (x.dtype() != DType::F64) return erf_inv_in_f32(x);
  // Winitzki's estimate is good to three digits, and each of Halley's steps triples that.
  constexpr double kShape = 0.147;
  const Expr a = abs(x);
  const Expr logarithm = log((1 - a) * (1 + a));
  const Expr middle = 2 / (pi * kShape) + 0.5 * logarithm;
  Expr y = select(a < 0.01, 0.5 / inv_sqrtpi * a, sqrt(sqrt(middle * middle - logarithm / kShape) - middle));
  for (int step = 0; step < 3; ++step) {
    const Expr error = select(y < 0.5, apply(Op::Erf, y) - a, (1 - a) - erfc_tail(y));
    const Expr newton = error * exp(y * y) * (0.5 / inv_sqrtpi);
    y = y - newton / (1 + y * newton);
  }
  return with_sign(select(a == 1, HUGE_VAL, y), x);
}

Expr lgamma(Expr x) {
  const Expr reflect = x < 0;
  const Expr positive = select(reflect, 1 - x, x);
  const Expr small = positive < gamma_shift(x);
  Expr rising = positive;
  for (int i = 1; i < gamma_shift(x); ++i) rising = rising * (positive + i);
  const Expr z = select(small, positive + gamma_shift(x), positive);
  const Expr tail =
      series(1 / (z * z), gamma_terms(x), [](int k) { return kBernoulli[k] / ((2 * k + 2) * (2 * k + 1)); });
  const Expr stirling = (z - 0.5) * (log(z) - 1) + (0.5 * std::log(2 * pi) - 0.5) + tail / z;
  const Expr direct = select((positive == 1) | (positive == 2), 0, stirling - select(small, log(rising), 0));
  return select(is_inf(x), HUGE_VAL, select(reflect, std::log(pi) - log(abs(sin(pi * fraction(x)))) - direct, direct));
}

Expr digamma(Expr x) {
  const Expr reflect = x < 0;
  const Expr positive = select(reflect, 1 - x, x);
  const Expr z = positive + gamma_shift(x);
  const Expr tail = series(1 / (z * z), gamma_terms(x), [](int k) { return kBernoulli[k] / (2 * k + 2); });
  Expr sum = log(z) - 0.5 / z - tail / (z * z);
  for (int i = gamma_shift(x) - 1; i >= 0; --i) sum = sum - 1 / (positive + i);
  return select(is_pole(x), NAN, select(reflect, sum - pi / apply(Op::Tan, pi * fraction(x)), sum));
}

Expr zeta(Expr s, Expr q) {
  // Below zero, the terms up to the first positive one are those of a second series, less its tail.
  const Expr negative = q < 0;
  const Expr first = select(negative, q - floor(q), q);
  const Expr even = fraction(0.5 * s) == 0;
  const Expr head = positive_zeta(s, 1 - first) - positive_zeta(s, 1 - q);
  const Expr sum = positive_zeta(s, first) + select(negative, select(even, head, -head), 0);
  const Expr undefined = (s < 1) | ((q <= 0) & (s != floor(s)));
  return select(s == 1, HUGE_VAL, select(undefined, NAN, select(is_pole(q), select(even, HUGE_VAL, s.like(NAN)), sum)));
}

Expr polygamma(Expr n, Expr x) {
  const Expr magnitude = exp(lgamma(n + 1)) * zeta(n + 1, x);
  const Expr value = select(n == 0, digamma(x), select(fraction(0.5 * n) == 0, -magnitude, magnitude));
  return select((n < 0) | (n != floor(n)), NAN, value);
}

Expr bessel_i1e(Expr x) {
  constexpr double kFar = 20;
  const Expr a = abs(x);
  const Expr near = series(0.25 * a * a, 38, [](int k) { return 1 / (std::tgamma(k + 1) * std::tgamma(k + 2)); });
  const Expr far = series(1 / a, 26, [](int k) {
    double coefficient = 1;
    for (int j = 1; j <= k; ++j) coefficient *= ((2 * j - 1) * (2 * j - 1) - 4) / (8.0 * j);
    return coefficient;
  });
  return with_sign(select(a < kFar, 0.5 * a * near * exp(-a), far / (std::sqrt(2 * pi) * sqrt(a))), x);
}

}  // namespace canter::expr
