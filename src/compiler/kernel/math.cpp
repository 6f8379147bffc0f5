// Each polynomial is a least-squares or Chebyshev fit of the function named above it, lowest power first.
#include "compiler/kernel/math.h"

#include <array>
#include <limits>
#include <numbers>

#include "compiler/kernel/floats.h"
#include "compiler/kernel/math_parts.h"

namespace canter::kernel {
namespace {

using Coefficients = std::vector<double>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// These two keep a NaN in x, and are one instruction on most targets.
Expr at_most(Expr x, Expr limit) { return select(limit < x, limit, x); }
Expr at_least(Expr x, Expr limit) { return select(x < limit, limit, x); }

// Horner's rule over pairs of terms, which halves the chain of dependent steps.
Expr polynomial(Expr x, const Coefficients& single, const Coefficients& twice = {}) {
  const Coefficients& c = is_double(x) ? twice : single;
  const Expr square = x * x;
  Expr sum;
  for (size_t pair = (c.size() + 1) / 2; pair-- > 0;) {
    const size_t i = 2 * pair;
    const Expr term = i + 1 < c.size() ? mul_add(x, x.like(c[i + 1]), x.like(c[i])) : x.like(c[i]);
    sum = sum ? mul_add(sum, square, term) : term;
  }
  return sum;
}

// Adding this leaves a small number's nearest integer in the low bits of the sum.
Expr rounding_anchor(Expr x) { return pick(x, 0x1.8p23, 0x1.8p52); }

Expr library(MathFunction function, Expr where, Expr elsewhere, std::span<const Expr> args) {
  Exprs all = {where, elsewhere};
  all.insert(all.end(), args.begin(), args.end());
  return make(Kind::Library, elsewhere->type, all, static_cast<int64_t>(function));
}

// e^x = 2^n * (1 + rest)
struct Exponential {
  Expr n;
  Expr rest;
};

// The series of (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2, in x's type.
Coefficients exponential_tail(Expr x) {
  if (!is_double(x)) return {0.5, 0.166666667, 0.0416664642, 0.00833331084, 0.00139337307, 0.000198910805};
  return {0.5,
          0.1666666666666667,
          0.04166666666666667,
          0.008333333333326084,
          0.0013888888888883711,
          0.0001984126987500228,
          2.480158732567746e-05,
          2.755725517000089e-06,
          2.755727347871858e-07,
          2.5105312729622103e-08,
          2.09147553258932e-09};
}

Exponential split_exponential(Expr x) {
  const Expr n = mul_add(x, x.like(std::numbers::log2e), rounding_anchor(x)) - rounding_anchor(x);
  const Expr r = mul_add(n, x.like(-ln2_low(x).real()), mul_add(n, x.like(-ln2_high(x).real()), x));
  const Coefficients tail = exponential_tail(x);
  return {n, mul_add(r * r, polynomial(r, tail, tail), r)};
}

// e^(scale * x) + addend, for an x that is known to give a normal number, where an error that grows with x does no
// harm. It is laid out for a short chain of dependent steps, since recurrences wait for it.
Expr rough_exponential(Expr x, double scale, double addend) {
  const Expr anchored = mul_add(x, x.like(scale * std::numbers::log2e), rounding_anchor(x));
  const Expr power = bitcast((bits(anchored) << mantissa_bits(x)) + bits(x.like(1)), x->type);
  const Expr r = mul_add(anchored - rounding_anchor(x), x.like(-std::numbers::ln2 / scale), x);
  Coefficients tail = exponential_tail(x);
  double factor = scale;
  for (double& coefficient : tail) coefficient *= factor *= scale;
  const Expr head = mul_add(r * x.like(scale), power, addend == 0 ? power : power + x.like(addend));
  return mul_add(r * r * power, polynomial(r, tail, tail), head);
}

Expr exponential(Expr x) {
  // Masked scores land here in numbers, and arithmetic that underflows is slow on many processors.
  const Expr vanishes = x < pick(x, -104, -745.2);
  const auto [n, rest] = split_exponential(select(vanishes, x.like(0), at_most(x, pick(x, 89, 710))));
  return select(vanishes, x.like(0), binary(Kind::Scale, rest + x.like(1), n));
}

Expr exponential_minus_one(Expr x) {
  const auto [n, rest] = split_exponential(at_least(at_most(x, pick(x, 89, 710)), x.like(-40)));
  const Expr half = binary(Kind::Scale, x.like(0.5), n);  // 2^n itself may overflow.
  const Expr result = mul_add(half, rest, half - x.like(0.5)) * x.like(2);
  return select(abs(x) < x.like(0x1p-60), x, select(x > pick(x, 88.8, 709.8), x.like(kInfinity), result));
}

// log(x) + correction, where the correction is tiny or null.
Expr logarithm(Expr x, Expr correction = {}) {
  const auto [k, f] = split_logarithm(x);
  const Expr s = f / (f + x.like(2));
  const Expr z = s * s;
  // (2 atanh(s) / s - 2) / z, in z = s^2, for |s| <= 0.1716
  const Expr series = polynomial(z, {0.666666851, 0.399887733, 0.295802772},
                                 {0.666666666666667, 0.3999999999989931, 0.2857142862606338, 0.22222211120449298,
                                  0.1818289017031397, 0.15331686868638428, 0.14616878919029822});
  const Expr half_square = f * f * x.like(0.5);
  const Expr low = correction ? mul_add(k, ln2_low(x), correction) : k * ln2_low(x);
  const Expr result = mul_add(k, ln2_high(x), (mul_add(s, mul_add(z, series, half_square), low) - half_square) + f);
  const Expr outside = select(equal(x, x.like(0)), x.like(-kInfinity), x.like(kNan));
  return select(x > x.like(0), select(x < x.like(kInfinity), result, x), outside);
}

Expr log_plus_one(Expr x) {
  const Expr sum = x + x.like(1);
  return select(equal(sum, x.like(1)), x, logarithm(sum, (x - (sum - x.like(1))) / sum));
}

Expr hyperbolic_tangent(Expr x) {
  const Expr size = abs(x);
  const Expr z = size * size;
  // (tanh(x) / x - 1) / z, in z = x^2, for |x| <= 0.625
  const Expr series =
      polynomial(z, {-0.333333289, 0.133327697, -0.0538509096, 0.020997179, -0.00609671417},
                 {-0.3333333333333333, 0.13333333333333042, -0.05396825396789699, 0.021869488519008305,
                  -0.008863235103240878, 0.0035921217511549622, -0.0014557754120478055, 0.0005896606577757043,
                  -0.0002375906496055562, 9.257116129556769e-05, -3.12011014257974e-05, 6.485163482793113e-06});
  const Expr large = x.like(1) - x.like(2) / rough_exponential(at_most(size, x.like(20)), 2, 1);
  return with_sign_of(select(size >= x.like(0.625), large, mul_add(size * z, series, size)), x);
}

// erf(x) = -expm1(log(erfc(x))). One formula serves all sizes, so a vector does not pay for two.
Expr single_error_function(Expr x) {
  const Expr size = at_most(abs(x), x.like(4));
  // log(erfc(x)) / x + 1, for 0 <= x <= 4, weighted by erfc
  const Expr excess = polynomial(size, {-0.128379166, -0.636619389, -0.102777831, 0.0191530641, 0.000160395415,
                                        -0.0016670269, 0.000632836542, -0.00011764119, 9.25625591e-06});
  const Expr exponent = mul_add(size, excess, -size);
  const Expr anchored = mul_add(exponent, x.like(std::numbers::log2e), rounding_anchor(x));
  const Expr minus_power = bitcast((bits(anchored) << mantissa_bits(x)) + bits(x.like(-1)), x->type);
  const Expr r = mul_add(anchored - rounding_anchor(x), x.like(-std::numbers::ln2), exponent);
  // (e^r - 1 - r) / r^2, for |r| <= ln(2) / 2
  const Expr tail = polynomial(r, {0.49999997, 0.166665435, 0.0416672006, 0.00836653821, 0.00138825178});
  return with_sign_of(mul_add(minus_power, mul_add(r * r, tail, r), minus_power + x.like(1)), x);
}

Expr double_error_function(Expr x) {
  const Expr size = abs(x);
  // erf(x) / x - 1, in x^2, for |x| <= 1
  const Expr near =
      polynomial(size * size, {},
                 {0.12837916709551256, -0.37612638903183543, 0.1128379167094513, -0.026866170643256995,
                  0.005223977607269946, -0.0008548325982543225, 0.00012055295112667001, -1.4924740785377576e-05,
                  1.6447471190594618e-06, -1.6208829856810202e-07, 1.3721520406351094e-08, -7.798543850549947e-10});
  // log(erfc(t + 1)) for 0 <= t <= 5, weighted by erfc
  const Expr far =
      polynomial(at_most(size, x.like(6)) - x.like(1), {},
                 {-1.8496055099332482, -2.6389675142347855, -0.8431072563588291, -0.04156109803831108,
                  0.01003382533316575, -0.001977902279403357, 0.0002373211775854987, 2.628189705555023e-05,
                  -2.7167897143956312e-05, 9.622826305397917e-06, -2.076045372368809e-06, 1.5700789832169057e-07,
                  8.841633803975713e-08, -4.7677636067332464e-08, 1.3397533075445923e-08, -2.4933830896175248e-09,
                  3.077272511900921e-10, -2.2912481121612006e-11, 7.793886946275091e-13});
  const Expr large = x.like(1) - rough_exponential(far, 1, 0);
  return with_sign_of(select(size >= x.like(1), large, mul_add(size, near, size)), x);
}

// Right for |x| up to kLargestAngle, given a fused MulAdd.
constexpr double kLargestAngle = 1e5;

Expr trigonometric(MathFunction function, Expr x) {
  const Expr anchored = mul_add(x, x.like(2 / std::numbers::pi), rounding_anchor(x));
  const Expr n = anchored - rounding_anchor(x);
  Expr r = mul_add(n, pick(x, -0x1.921fb6p+0, -0x1.921fb54442d18p+0), x);
  r = mul_add(n, pick(x, 0x1.777a5cp-25, -0x1.1a62633145c07p-54), r);
  r = mul_add(n, pick(x, 0x1.ee59dap-50, 0x1.f1976b7ed8fbcp-110), r);
  return reduced_trigonometric(function, x, r, bits(anchored));
}

Expr single_arc_tangent(Expr t) {
  const Expr z = t * t;
  // (atan(t) / t - 1) / z, in z = t^2, for t <= 1
  const Expr series = polynomial(z, {-0.333333317, 0.199997393, -0.142785687, 0.110337641, -0.0865688043, 0.0625016944,
                                     -0.035871539, 0.0135077714, -0.00238699732});
  return mul_add(t * z, series, t);
}

Expr double_arc_tangent(Expr t) {
  const Expr far = t > t.like(std::numbers::sqrt2 - 1);
  const Expr u = select(far, (t - t.like(1)) / (t + t.like(1)), t);
  const Expr z = u * u;
  // The same for u <= sqrt(2) - 1
  const Expr angle =
      mul_add(u * z,
              polynomial(z, {},
                         {-0.33333333333333187, 0.19999999999951745, -0.1428571428003672, 0.11111110776381007,
                          -0.09090897574186514, 0.076920572346155, -0.0666307283577327, 0.05847678503319181,
                          -0.050384179049580154, 0.03804342522850075, -0.017885412179924468}),
              u);
  return select(far, angle + t.like(std::numbers::pi / 4), angle);
}

// atan2(y, x), from the arc tangent on [0, 1].
Expr angle_of(Expr y, Expr x) {
  const Expr steep = abs(y) > abs(x);
  const Expr low = select(steep, abs(x), abs(y));
  const Expr high = select(steep, abs(y), abs(x));
  const Expr tie = select(equal(high, x.like(0)), x.like(0), x.like(1));
  const Expr t = select(equal(low, high), tie, low / high);
  Expr angle = is_double(t) ? double_arc_tangent(t) : single_arc_tangent(t);
  angle = select(steep, x.like(std::numbers::pi / 2) - angle, angle);
  angle = select(bits(x) < bits(x).like(0), x.like(std::numbers::pi) - angle, angle);
  return with_sign_of(angle, y);
}

// The library takes results that may be exact, such as 10^2, and far ones, where the logarithm's error would show.
Expr double_power(Expr x, Expr y) {
  const Expr result = portable_power(x, y);
  const Expr is_far = (abs(result) > x.like(0x1p100)) | (abs(result) < x.like(0x1p-100));
  const Expr is_short = equal((bits(x) | bits(y)) & ((int64_t{1} << 26) - 1), bits(x).like(0));
  return library(MathFunction::Pow, (is_far | is_short | equal(y, x.like(1))) & unequal(x, x.like(0)), result,
                 std::array{x, y});
}

// In f64, where the product of the exponent and the logarithm keeps enough bits.
Expr single_power(Expr x, Expr y) {
  const Expr result = cast(exponential(logarithm(cast(x, Scalar::F64)) * cast(y, Scalar::F64)), x->type);
  return library(MathFunction::Pow, is_nan(result) | (bits(x) < bits(x).like(0)), result, std::array{x, y});
}

// The library gives NaN for these ones if the other operand is a signalling NaN, as a narrow float's often is.
Expr power(Expr x, Expr y) {
  return select(equal(x, x.like(1)) | equal(y, y.like(0)), x.like(1),
                is_double(x) ? double_power(x, y) : single_power(x, y));
}

Expr single_cube_root(Expr x) {
  const Expr size = cast(abs(x), Scalar::F64);
  return with_sign_of(cast(exponential(logarithm(size) * size.like(1.0 / 3)), x->type), x);
}

// Exact while the quotient's whole part is, given a fused MulAdd. The rounded quotient is at most one too large.
Expr float_remainder(Expr x, Expr y) {
  const Expr quotient = abs(x) / abs(y);
  const Expr rest = mul_add(-unary(Kind::Trunc, quotient), abs(y), abs(x));
  const Expr is_exact = (quotient < pick(x, 0x1p23, 0x1p52)) & (abs(y) < x.like(kInfinity));
  return library(MathFunction::Fmod, ~is_exact, with_sign_of(select(rest < x.like(0), rest + abs(y), rest), x),
                 std::array{x, y});
}

// The inline form of a function, if it has one for this type.
Expr inline_form(MathFunction function, std::span<const Expr> args, bool fused) {
  const Expr x = args[0];
  auto unless_huge = [&](Expr value) { return library(function, abs(x) > x.like(kLargestAngle), value, args); };
  switch (function) {
    case MathFunction::Exp: return exponential(x);
    case MathFunction::Expm1: return exponential_minus_one(x);
    case MathFunction::Log: return logarithm(x);
    case MathFunction::Log1p: return log_plus_one(x);
    case MathFunction::Tanh: return hyperbolic_tangent(x);
    case MathFunction::Sin:
    case MathFunction::Cos: return fused ? unless_huge(trigonometric(function, x)) : Expr();
    case MathFunction::Fmod: return fused ? float_remainder(x, args[1]) : Expr();
    case MathFunction::Erf: return is_double(x) ? double_error_function(x) : single_error_function(x);
    case MathFunction::Tan:
      return fused ? unless_huge(cast(trigonometric(function, cast(x, Scalar::F64)), x->type)) : Expr();
    case MathFunction::Atan2: return angle_of(x, args[1]);
    case MathFunction::Pow: return power(x, args[1]);
    case MathFunction::Cbrt: return is_double(x) ? portable_cube_root(x) : single_cube_root(x);
  }
  return {};
}

}  // namespace

Logarithm split_logarithm(Expr x) {
  const Expr subnormal = x < pick(x, 0x1p-126, 0x1p-1022);
  const Expr word = bits(select(subnormal, x * x.like(0x1p60), x));
  const Expr power = signed_shift(word - bits(x.like(std::numbers::sqrt2 / 2)), mantissa_bits(x));
  const Expr f = bitcast(word - (power << mantissa_bits(x)), x->type) - x.like(1);
  const Expr whole = cast(cast(power, Scalar::I32), x->type);
  return {select(subnormal, whole - x.like(60), whole), f};
}

Expr reduced_trigonometric(MathFunction function, Expr x, Expr r, Expr quadrant) {
  const Expr z = r * r;
  // (sin(r) / r - 1) / z and (cos(r) - 1) / z, in z = r^2, for |r| <= pi / 4
  const Expr sine_series =
      polynomial(z, {-0.166666667, 0.00833333179, -0.000198400389, 2.72437814e-06},
                 {-0.16666666666666666, 0.008333333333333331, -0.00019841269841264567, 2.7557319218954762e-06,
                  -2.505210610025599e-08, 1.6058510875319195e-10, -7.585486485235938e-13});
  const Expr cosine_series = polynomial(z, {-0.5, 0.0416666497, -0.00138875366, 2.4457043e-05},
                                        {-0.5, 0.04166666666666663, -0.0013888888888879927, 2.4801587293040553e-05,
                                         -2.755731534181856e-07, 2.0875851505773207e-09, -1.1365942454032322e-11});
  const Expr sine = mul_add(r * z, sine_series, r);
  const Expr cosine = mul_add(z, cosine_series, x.like(1));

  quadrant = quadrant + (function == MathFunction::Cos ? 1 : 0);
  const Expr odd = unequal(quadrant & 1, quadrant.like(0));
  Expr result = select(odd, cosine, sine);
  if (function == MathFunction::Tan) {
    result = result / select(odd, -sine, cosine);
  } else {
    result = bitcast(bits(result) ^ ((quadrant & 2) << (bits_of(x->type) - 2)), x->type);
  }
  return function == MathFunction::Cos ? result : select(equal(x, x.like(0)), x, result);
}

Expr expand_math(Expr node, bool fused) {
  const auto function = static_cast<MathFunction>(node->imm);
  if (const Expr expanded = inline_form(function, node->args, fused)) return expanded;
  return library(function, node.pool().boolean(true), node[0], node->args);
}

Expr expand_scale(Expr node) {
  const Expr x = node[0];
  const Expr n = bits(node[1] + rounding_anchor(x)) - bits(rounding_anchor(x));
  const Expr half = n >> 1;  // Only its low bits matter, so the shift need not keep the sign.
  auto power = [&](Expr exponent) { return bitcast((exponent << mantissa_bits(x)) + bits(x.like(1)), x->type); };
  return x * power(half) * power(n - half);
}

std::string library_name(Expr node) {
  constexpr std::array kNames = {"exp", "expm1", "log",   "log1p", "tanh", "erf", "sin",
                                 "cos", "tan",   "atan2", "pow",   "cbrt", "fmod"};
  return std::string(kNames[node->imm]) + (is_double(node) ? "" : "f");
}

}  // namespace canter::kernel
