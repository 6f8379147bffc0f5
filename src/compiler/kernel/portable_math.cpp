#include "compiler/kernel/portable_math.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <string>

#include "compiler/kernel/expander.h"
#include "compiler/kernel/floats.h"
#include "compiler/kernel/index.h"
#include "compiler/kernel/math_parts.h"

namespace canter::kernel {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// These functions' loops never nest, so they share one variable.
Expr counter(Expr x, int64_t trips) {
  return x.pool().intern(Kind::Var, Scalar::Index, {}, kFunctionLoopVar, std::array{trips});
}

Expr exp(Expr x) { return math(MathFunction::Exp, {x}); }

// The sum of term(i) * x^i for i below `count`.
Expr series(Expr x, int count, double (*term)(int)) {
  Expr sum = x.like(term(count - 1));
  for (int i = count - 2; i >= 0; --i) sum = mul_add(sum, x, x.like(term(i)));
  return sum;
}

// A number in twice the precision.
struct Pair {
  Expr high, low;
};

Pair exact_sum(Expr a, Expr b) {
  const Expr sum = a + b;
  const Expr part = sum - a;
  return {sum, (a - (sum - part)) + (b - part)};
}

// The upper half of the significant bits, and the rest.
Pair halves(Expr x) {
  const Expr high = bitcast(bits(x) & -(int64_t{1} << (mantissa_bits(x) / 2 + 1)), x->type);
  return {high, x - high};
}

Pair exact_product(Expr a, Expr b) {
  const Pair x = halves(a);
  const Pair y = halves(b);
  const Expr product = a * b;
  return {product, ((x.high * y.high - product) + x.high * y.low + x.low * y.high) + x.low * y.low};
}

// |x| = significand * 2^(exponent - bias - mantissa bits), in integers of the float's width.
struct Digits {
  Expr significand, exponent;

  explicit Digits(Expr x) {
    const int64_t unit = int64_t{1} << mantissa_bits(x);
    const Expr word = bits(x) ^ sign_bit_of(x);
    exponent = binary(Kind::Max, word >> mantissa_bits(x), word.like(1));
    significand = word - (exponent - 1) * unit;
  }
  static int64_t offset(Expr x) { return is_double(x) ? 1023 + 52 : 127 + 23; }
};

// Right for |x| up to largest_angle(). Each product with a part of pi / 2 but the last is exact.
Expr small_angle(MathFunction function, Expr x) {
  const std::vector<double> single = {0x1.922p+0, -0x1.2aep-18, -0x1.deap-31, 0x1.184p-44, 0x1.a62634p-58};
  const std::vector<double> twice = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104};
  const Expr turns = unary(Kind::RoundEven, x * x.like(2 / std::numbers::pi));
  Pair rest = {x, x.like(0)};
  for (const double part : is_double(x) ? twice : single) {
    const Pair next = exact_sum(rest.high, turns * x.like(-part));
    rest = {next.high, rest.low + next.low};
  }
  return reduced_trigonometric(function, x, rest.high + rest.low, cast(cast(turns, Scalar::I32), bits(x)->type));
}

Expr largest_angle(Expr x) { return pick(x, 4096, 0x1p20); }

// Payne and Hanek's method: the digits of 2 / pi that can matter, twelve bits at a time.
Expr any_angle(MathFunction function, Expr x) {
  constexpr std::string_view kTwoOverPi =
      "A2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163ABDEBBC561B7246E3A424DD2E006492EEA09D1921CFE1DEB1CB129A73E"
      "E88235F52EBB4484E99C7026B45F7E413991D639835339F49C845F8BBDF9283B1FF897FFDE05980FEF2F118B5A0A6D1F6D367ECF27CB09B7"
      "4F463F669E5FEA2D7527BAC7EBE5F17B3D0739F78A5292EA6BFB5FB11F8D5D0856033046FC7B6BABF0CFBC209AF";
  const int64_t steps = is_double(x) ? 16 : 9;
  const int64_t last_start = is_double(x) ? 81 : 9;
  std::vector<int64_t> table;
  for (int64_t i = 0; i < last_start + steps; ++i)
    table.push_back(std::stoi(std::string(kTwoOverPi.substr(3 * i, 3)), nullptr, 16));

  const Digits digits(x);
  const Expr exponent = cast(digits.exponent, Scalar::I32) - Digits::offset(x);
  const Pair parts = halves(bitcast((bits(x) & ((int64_t{1} << mantissa_bits(x)) - 1)) | bits(x.like(1)), x->type));
  const Expr step = counter(x, steps);
  const Expr place = to_index(binary(Kind::Div, exponent - 2, exponent.like(12)), true, 0, last_start) + step;
  const Expr digit = cast(make(Kind::Table, Scalar::I32, std::array{place}, 0, table), x->type);
  const Expr power = exponent + mantissa_bits(x) - from_index((place + 1) * 12, Scalar::I32);
  const Expr weight = binary(Kind::Scale, digit, cast(power, x->type));
  const Exprs last = fold(std::array{step}, 1, Exprs(3, x.like(0)), [&](Exprs state) {
    for (Expr part : {parts.high, parts.low}) {
      const Expr term = part * weight;
      const Pair sum = exact_sum(state[1], term - unary(Kind::RoundEven, term * x.like(0.25)) * x.like(4));
      const Expr whole = unary(Kind::RoundEven, sum.high);
      const Pair rest = exact_sum(sum.high - whole, state[2] + sum.low);
      state = {state[0] + whole, rest.high, rest.low};
    }
    return state;
  });
  const Expr sign = with_sign_of(x.like(1), x);
  const Expr rest = mul_add(last[1], x.like(std::numbers::pi / 2), last[2] * x.like(std::numbers::pi / 2));
  const Expr quadrant = cast(cast(last[0] * sign, Scalar::I32), bits(x)->type);
  return select(abs(x) < x.like(kInfinity), reduced_trigonometric(function, x, rest * sign, quadrant), x.like(kNan));
}

Pair precise_logarithm(Expr x) {
  const auto [k, f] = split_logarithm(x);
  const Pair below = exact_sum(f, x.like(2));
  const Expr s = f / below.high;
  const Pair check = exact_product(s, below.high);
  const Expr s_low = (((f - check.high) - check.low) - s * below.low) / below.high;
  const Expr z = s * s;
  const Expr tail = series(z, is_double(x) ? 12 : 6, [](int i) { return 2.0 / (2 * i + 3); }) * (s * z);
  const Pair sum = exact_sum(k * ln2_high(x), s + s);
  const Pair more = exact_sum(sum.high, tail);
  return exact_sum(more.high, more.low + sum.low + mul_add(k, ln2_low(x), (s_low + s_low) * (z + x.like(1))));
}

// Long division of the significands, as many bits at a time as the integers have to spare.
Expr remainder(Expr x, Expr y) {
  const int64_t spare = bits_of(x->type) - mantissa_bits(x) - 1;
  const Digits a(x);
  const Digits b(y);
  const Expr gap = binary(Kind::Max, a.exponent - b.exponent, a.exponent.like(0));
  const Expr step = counter(x, is_double(x) ? 2048 / spare + 1 : 256 / spare);
  const Expr trips = to_index(binary(Kind::UDiv, gap + (spare - 1), gap.like_bits(spare)), false, 0, step.extent());
  const Expr so_far = x.pool().placeholder(step, 0, gap->type);
  const Expr count = binary(Kind::Min, gap - from_index(step * spare, gap->type), gap.like_bits(spare));
  const Expr rest = fold_results(step, trips, 1, {binary(Kind::URem, a.significand, b.significand)},
                                 {binary(Kind::URem, binary(Kind::Shl, so_far, count), b.significand)})[0];
  const Expr size = binary(Kind::Scale, cast(rest, x->type), cast(b.exponent - Digits::offset(x), x->type));
  const Expr defined = (abs(x) < x.like(kInfinity)) & (abs(y) > x.like(0));
  return select(defined, select(abs(x) < abs(y), x, with_sign_of(size, x)), x.like(kNan));
}

}  // namespace

Expr portable_power(Expr x, Expr y) {
  const Expr size = abs(x);
  const Expr one = x.like(1);
  const Pair logarithm = precise_logarithm(size);
  const Pair product = exact_product(y, logarithm.high);
  const Expr rough = exp(product.high);
  const Expr ordinary = (rough > x.like(0)) & (rough < x.like(kInfinity));
  Expr result = select(ordinary, mul_add(rough, mul_add(y, logarithm.low, product.low), rough), rough);
  const Expr finite = size < x.like(kInfinity);
  const Expr limit = select((size > one) ^ (y < x.like(0)), x.like(kInfinity), x.like(0));
  result = select(finite & (size > x.like(0)) & (abs(y) < x.like(kInfinity)), result, limit);
  result = select(equal(size, one), one, result);

  const Expr whole = equal(unary(Kind::Trunc, y), y);
  const Expr odd = whole & unequal(unary(Kind::Trunc, y * x.like(0.5)), y * x.like(0.5));
  result = select(odd, with_sign_of(result, x), result);
  result = select(is_nan(x) | is_nan(y) | ((x < x.like(0)) & finite & ~whole), x.like(kNan), result);
  return select(equal(x, one) | equal(y, x.like(0)), one, result);
}

Expr portable_cube_root(Expr x) {
  const Expr size = abs(x);
  const Expr rough = exp(math(MathFunction::Log, {size}) * x.like(1.0 / 3));
  const Expr root = mul_add(size / (rough * rough) - rough, x.like(1.0 / 3), rough);
  return select((size > x.like(0)) & (size < x.like(kInfinity)), with_sign_of(root, x), x);
}

Expr expand_portably(Expr node) {
  const auto function = static_cast<MathFunction>(node->imm);
  const Expr x = node[0];
  switch (function) {
    case MathFunction::Sin:
    case MathFunction::Cos:
    case MathFunction::Tan:
      return make(Kind::Library, x->type, {abs(x) > largest_angle(x), small_angle(function, x), x}, node->imm);
    case MathFunction::Pow: return portable_power(x, node[1]);
    case MathFunction::Cbrt: return portable_cube_root(x);
    case MathFunction::Fmod: return remainder(x, node[1]);
    default: return expand_math(node, false);
  }
}

Expr huge_angle(Expr node) { return any_angle(static_cast<MathFunction>(node->imm), node[2]); }

int64_t most_trips(Expr node) {
  const Expr expanded = expand_portably(node);
  int64_t trips = 0;
  for (Expr part : post_order({expanded.is(Kind::Library) ? huge_angle(expanded) : expanded}))
    trips += part.is(Kind::Fold) ? part[0].extent() + 1 : 0;
  return trips;
}

Expr expand_rounding(Expr node) {
  const Expr x = node[0];
  const Expr whole_from = pick(x, 0x1p23, 0x1p52);
  const Expr nearest = with_sign_of((abs(x) + whole_from) - whole_from, x);
  Expr rounded = nearest;
  if (node.is(Kind::Floor)) rounded = select(nearest > x, nearest - x.like(1), nearest);
  if (node.is(Kind::Ceil)) rounded = select(nearest < x, nearest + x.like(1), nearest);
  if (node.is(Kind::Trunc)) rounded = select(abs(nearest) > abs(x), abs(nearest) - x.like(1), nearest);
  return select(abs(x) < whole_from, with_sign_of(abs(rounded), x), x);
}

}  // namespace canter::kernel
