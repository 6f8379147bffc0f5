// The inverse functions have the branch cuts of Kahan, "Branch cuts for complex elementary functions" (1987).
#include "compiler/graph/legalize/math/complex.h"

#include <cmath>
#include <initializer_list>
#include <numbers>
#include <utility>

#include "compiler/graph/legalize/math/real.h"

namespace canter::expr {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

// Squares stay in range below it, and above its reciprocal.
double huge(Complex z) { return z.re.dtype() == DType::F64 ? 0x1p500 : 0x1p60; }

Complex times_i(Complex z) { return {-z.im, z.re}; }
Complex over_i(Complex z) { return {z.im, -z.re}; }
Complex constant(Complex model, double re) { return {model.re.like(re), model.re.like(0)}; }
Expr larger_part(Complex z) { return max(abs(z.re), abs(z.im)); }
Expr is_zero(Complex z) { return (z.re == 0) & (z.im == 0); }
Expr is_infinite(Complex z) { return is_inf(z.re) | is_inf(z.im); }

// A product that is zero whenever `factor` is, even if `growth` has overflowed.
Expr scaled(Expr factor, Expr growth) { return select(factor == 0, factor, factor * growth); }

// Smith's method, and the limits that C gives to zeros and infinities.
Complex divide(Complex a, Complex b) {
  const Expr flat = abs(b.re) >= abs(b.im);
  const Complex n = select(flat, a, over_i(a));
  const Complex d = select(flat, b, over_i(b));
  const Expr ratio = d.im / d.re;
  const Expr length = d.re + d.im * ratio;
  const Complex quotient = {(n.re + n.im * ratio) / length, (n.im - n.re * ratio) / length};

  const auto direction = [](Complex z) {
    return Complex{with_sign(is_inf(z.re).to(z.re.dtype()), z.re), with_sign(is_inf(z.im).to(z.re.dtype()), z.im)};
  };
  const auto times = [](Complex z, Expr factor) { return Complex{z.re * factor, z.im * factor}; };
  Complex limit =
      select(is_infinite(b) & is_finite(a.re) & is_finite(a.im), times(a * conj(direction(b)), 0), quotient);
  limit = select(is_infinite(a) & is_finite(b.re) & is_finite(b.im), times(direction(a) * conj(b), HUGE_VAL), limit);
  limit = select(is_zero(b), times(a, 1 / b.re), limit);
  return select(is_nan(quotient.re) & is_nan(quotient.im), limit, quotient);
}

Complex square_root(Complex z) {
  const Expr larger = larger_part(z);
  const Expr root_scale =
      select(larger > huge(z), 0.5,
             select(larger < 1 / huge(z), z.re.dtype() == DType::F64 ? 0x1p100 : 0x1p50, larger.like(1)));
  const Expr scale = root_scale * root_scale;
  const Expr major = sqrt(0.5 * (abs(z.re) * scale + hypot(z.re * scale, z.im * scale))) / root_scale;
  const Expr minor = select(major == 0, 0, abs(z.im) / (2 * major));
  const Expr right = z.re >= 0;
  const Complex root = {select(right, major, minor), with_sign(select(right, minor, major), z.im)};
  return select(is_inf(z.im), Complex{HUGE_VAL, z.im}, root);
}

// Veltkamp's split: two halves whose products with other such halves are exact.
std::pair<Expr, Expr> halves(Expr x) {
  const Expr spread = x * (x.dtype() == DType::F64 ? 0x1p27 + 1 : 0x1p12 + 1);
  const Expr head = spread - (spread - x);
  return {head, x - head};
}

// start + a * b + ..., with the rounding errors of each step added back, since the terms may cancel.
Expr add_products(Expr start, std::initializer_list<std::pair<Expr, Expr>> factors) {
  Expr sum = start;
  Expr lost = start.like(0);
  for (const auto& [a, b] : factors) {
    const auto [a_head, a_tail] = halves(a);
    const auto [b_head, b_tail] = halves(b);
    const Expr product = a * b;
    const Expr next = sum + product;
    const Expr taken = next - sum;
    lost = lost + ((sum - (next - taken)) + (product - taken)) +
           ((a_head * b_head - product) + a_head * b_tail + a_tail * b_head + a_tail * b_tail);
    sum = next;
  }
  return sum + lost;
}

Expr add_squares(Expr start, Complex z) { return add_products(start, {{z.re, z.re}, {z.im, z.im}}); }

Expr log_modulus(Complex z) {
  const Expr larger = larger_part(z);
  const Expr smaller = min(abs(z.re), abs(z.im));
  const Expr ratio = select(smaller == larger, 1, smaller / larger);
  const Expr near_one = (larger > 0.5) & (larger < 2);
  const Expr excess = select(near_one, add_squares(larger.like(-1), {larger, smaller}), ratio * ratio);
  return select(is_infinite(z), HUGE_VAL, select(near_one, 0, log(larger)) + 0.5 * log1p(excess));
}

Complex logarithm(Complex z) { return {log_modulus(z), atan2(z.im, z.re)}; }

Complex log_one_plus(Complex z) {
  const Complex shifted = logarithm({1 + z.re, z.im});
  const Expr excess = add_squares(2 * z.re, z);
  return {select((larger_part(z) < huge(z)) & (excess > -0.5), 0.5 * log1p(excess), shifted.re), shifted.im};
}

Complex exponential(Complex z) {
  const Expr overflows = z.re > (z.re.dtype() == DType::F64 ? 700 : 80);
  const Expr first = exp(select(overflows, 0.5 * z.re, z.re));
  const Expr second = select(overflows, first, 1);
  return {cos(z.im) * first * second, select(z.im == 0, z.im, sin(z.im) * first * second)};
}

Complex exponential_minus_one(Complex z) {
  const Complex whole = exponential(z);
  const Expr half_sine = sin(0.5 * z.im);
  return {select(abs(z.re) < 1, expm1(z.re) * cos(z.im) - 2 * half_sine * half_sine, whole.re - 1), whole.im};
}

Complex hyperbolic_sine(Complex z) { return {scaled(sinh(z.re), cos(z.im)), scaled(sin(z.im), cosh(z.re))}; }
Complex hyperbolic_cosine(Complex z) { return {cos(z.im) * cosh(z.re), scaled(sin(z.im), sinh(z.re))}; }

Complex hyperbolic_tangent(Complex z) {
  constexpr double kSaturated = 22;
  const Expr sine = sinh(z.re);
  const Expr cosine = cos(z.im);
  const Expr length = sine * sine + cosine * cosine;
  const Expr turn = sin(z.im) * cosine;
  const Complex far = {with_sign(z.re.like(1), z.re), select(is_finite(z.im), 4 * turn * exp(-2 * abs(z.re)), 0)};
  const Expr is_far = is_inf(z.re) | ((abs(z.re) > kSaturated) & is_finite(z.im));
  return select(is_far, far, {sine * cosh(z.re) / length, select(z.im == 0, z.im, turn / length)});
}

// The real parts of asin and acos, and the imaginary part that they share but for its sign.
struct Arcs {
  Expr sine;
  Expr cosine;
  Expr imaginary;
};

// What atan2(x, root.re) lacks of asin(z)'s real part, to first order, because `root` is sqrt(1 - z^2) rounded and
// because atan2 rounds the ratio of its operands. It is zero where those errors would overflow or underflow.
Expr arcsine_correction(Complex z, Complex root) {
  const auto [x, y] = z;
  // A step of Newton's method adds (1 - z^2 - root^2) / (2 root) to the root.
  const Complex residual = {add_products(x.like(1), {{-x, x}, {y, y}, {-root.re, root.re}, {root.im, root.im}}),
                            -2 * add_products(x.like(0), {{x, y}, {root.re, root.im}})};
  const Expr step = 0.5 * (residual.re * root.re + residual.im * root.im) / (root.re * root.re + root.im * root.im);

  const Expr steep = abs(x) > root.re;
  const Expr low = select(steep, root.re, abs(x));
  const Expr high = select(steep, abs(x), root.re);
  const Expr remainder = add_products(low, {{-(low / high), high}});
  const Expr turn = (select(steep, -remainder, remainder) * high - step * abs(x)) / (low * low + high * high);
  return select((low > 0x1p-40) & (high < 0x1p40), with_sign(turn, x), 0);
}

// One square root gives both tan(a) and sinh(b), where z = x + iy and asin(z) = a + ib:
//
//   z             = sin(a) cosh(b) + i cos(a) sinh(b)
//   sqrt(1 - z^2) = cos(a) cosh(b) - i sin(a) sinh(b)
//
// Where 1 - x^2 + y^2 cancels, 2xy outweighs what is lost.
Arcs arcs(Complex z) {
  const Complex root = square_root({(1 - z.re) * (1 + z.re) + z.im * z.im, -2 * z.re * z.im});
  const Expr far = is_infinite(z) | (larger_part(z) > huge(z));
  const Expr adjacent = select(far, abs(z.im), root.re);
  Expr sine = atan2(z.re, adjacent);
  Expr cosine = atan2(adjacent, z.re);
  if (z.re.dtype() == DType::F32) {  // Only on a GPU. A CPU has digits to spare, since it uses f64.
    const Expr correction = arcsine_correction(z, root);
    sine = select(correction == 0, sine, sine + correction);  // Keeps the sign of a zero.
    cosine = cosine - correction;
  }
  return {sine, cosine, with_sign(select(far, log_modulus(z) + ln2, asinh(hypot(z.im, root.im))), z.im)};
}

Complex arcsine(Complex z) {
  const Arcs parts = arcs(z);
  return {parts.sine, parts.imaginary};
}

Complex arccosine(Complex z) {
  const Arcs parts = arcs(z);
  return {parts.cosine, -parts.imaginary};
}

Complex hyperbolic_arccosine(Complex z) {
  const Arcs parts = arcs(z);
  return {abs(parts.imaginary), with_sign(parts.cosine, z.im)};
}

Complex hyperbolic_arctangent(Complex z) {
  const Expr x = abs(z.re);
  const Expr y = abs(z.im);
  const Expr half_length = hypot(0.5 * x, 0.5 * y);
  const Expr far = larger_part(z) > huge(z);
  Expr re = 0.25 * log1p(4 * x / ((1 - x) * (1 - x) + y * y));
  re = select((x == 1) & (y < 1 / huge(z)), 0.5 * (ln2 - log(y)), re);
  re = select(is_infinite(z), 0, select(far, 0.25 * x / half_length / half_length, re));
  const Expr im = select(far, pi / 2, 0.5 * atan2(2 * y, (1 - x) * (1 + x) - y * y));
  return {with_sign(re, z.re), with_sign(im, z.im)};
}

Complex power(Complex base, Complex exponent) {
  const Expr length = hypot(base.re, base.im);
  const Expr angle = atan2(base.im, base.re);
  const Expr size = pow(length, exponent.re) * exp(-exponent.im * angle);
  const Expr turn = exponent.re * angle + scaled(exponent.im, log(length));
  const Complex value = select(size == 0, constant(base, 0), {size * cos(turn), scaled(sin(turn), size)});
  return select(is_zero(exponent) | ((base.re == 1) & (base.im == 0)), constant(base, 1), value);
}

Complex reciprocal_square_root(Complex z) {
  const Complex root = square_root(z);
  const Expr length = hypot(z.re, z.im);
  const Complex value = select(is_infinite(z), constant(z, 0), {root.re / length, -root.im / length});
  return select(is_zero(z), Complex{length.like(HUGE_VAL), length.like(NAN)}, value);
}

Complex square(Complex z) {
  const Expr balanced = (abs(z.re) == abs(z.im)) & is_finite(z.re);
  return {select(balanced, 0, (z.re - z.im) * (z.re + z.im)), 2 * (z.re * z.im)};
}

Complex sign(Complex z) {
  const Expr length = hypot(z.re, z.im);
  return select(length == 0, z, {z.re / length, z.im / length});
}

}  // namespace

std::optional<Complex> complex_function(Op op, Complex a, Complex b) {
  switch (op) {
    case Op::Divide: return divide(a, b);
    case Op::Square: return square(a);
    case Op::Sign: return sign(a);
    case Op::Sqrt: return square_root(a);
    case Op::Rsqrt: return reciprocal_square_root(a);
    case Op::Cbrt: return power(a, constant(a, 1.0 / 3));
    case Op::Power: return power(a, b);
    case Op::Exponential: return exponential(a);
    case Op::ExponentialMinusOne: return exponential_minus_one(a);
    case Op::Log: return logarithm(a);
    case Op::LogPlusOne: return log_one_plus(a);
    case Op::Logistic: return divide(constant(a, 1), constant(a, 1) + exponential(-a));
    case Op::Sinh: return hyperbolic_sine(a);
    case Op::Cosh: return hyperbolic_cosine(a);
    case Op::Tanh: return hyperbolic_tangent(a);
    case Op::Sine: return over_i(hyperbolic_sine(times_i(a)));
    case Op::Cosine: return hyperbolic_cosine(times_i(a));
    case Op::Tan: return over_i(hyperbolic_tangent(times_i(a)));
    case Op::Asin: return arcsine(a);
    case Op::Acos: return arccosine(a);
    case Op::Atan: return over_i(hyperbolic_arctangent(times_i(a)));
    case Op::Asinh: return over_i(arcsine(times_i(a)));
    case Op::Acosh: return hyperbolic_arccosine(a);
    case Op::Atanh: return hyperbolic_arctangent(a);
    case Op::Atan2: return over_i(logarithm(divide(b + times_i(a), square_root(a * a + b * b))));
    default: return std::nullopt;
  }
}

}  // namespace canter::expr
