// Random CHLO ops. A function is applied at nine points that a tensor chooses among, and the host gives its values.
#include <cmath>
#include <numbers>

#include "compiler/graph/ir/dimensions.h"
#include "testing/random/generator.h"

namespace canter::random {
namespace {

using enum DType;
using enum Op;

constexpr int kPoints = 2 * static_cast<int>(kSmall) + 1;
using Table = std::vector<uint64_t>;  // The bits of an element, for each whole number from -kSmall to kSmall.

Value look_up(Builder& b, Value x, DType dtype, const Table& table) {
  auto entry = [&](int point) { return b.constant(Literal::splat_bits({dtype, x.shape()}, table[point])); };
  Value result = entry(0);
  for (int point = 1; point < kPoints; ++point)
    result = b.select(b.compare("EQ", x, b.splat(x.type(), point - kSmall)), entry(point), result);
  return result;
}

// The sum of (q + k)^-s over k from 0, with an integral for its tail.
double zeta(double s, double q) {
  constexpr int kTerms = 1000;
  double sum = std::pow(q + kTerms - 0.5, 1 - s) / (s - 1);
  for (int k = 0; k < kTerms; ++k) sum += std::pow(q + k, -s);
  return sum;
}

double inverse_of_erf(double y) {
  double x = 0;
  for (int step = 0; step < 20; ++step) x -= (std::erf(x) - y) * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  return x;
}

double slope_of_log_gamma(double x) { return (std::lgamma(x + 1e-5) - std::lgamma(x - 1e-5)) / 2e-5; }

double scaled_bessel(double x) { return std::copysign(std::cyl_bessel_i(1, std::fabs(x)) / std::exp(std::fabs(x)), x); }

// A function at x / 5 + shift, in sixty-fourths.
void add_special_function(Generator& g) {
  struct Special {
    Op op;
    double (*function)(double);
    double shift = 0;
    double order = 0;  // The first operand, if there are two.
  };
  const Special special = g.choose<Special>({{Acos, std::acos},
                                             {Acosh, std::acosh, 2},
                                             {Asin, std::asin},
                                             {Asinh, std::asinh},
                                             {Atan, std::atan},
                                             {Atanh, std::atanh},
                                             {BesselI1e, scaled_bessel},
                                             {Cosh, std::cosh},
                                             {Digamma, slope_of_log_gamma, 1},
                                             {Erfc, std::erfc},
                                             {ErfInv, inverse_of_erf},
                                             {Lgamma, std::lgamma, 1},
                                             {Polygamma, [](double x) { return -2 * zeta(3, x); }, 2, 2},
                                             {Sinh, std::sinh},
                                             {Zeta, [](double x) { return zeta(2.5, x); }, 2, 2.5}});
  const Value x = g.small_floats(g.any().shape()).value;
  Table values;
  for (int point = 0; point < kPoints; ++point)
    values.push_back(encode_float(F32, std::round(64 * special.function((point - kSmall) * 0.2 + special.shift))));
  auto subject = [&](Builder& b) {
    Values operands = {scaled(b, x, 0.2, special.shift)};
    if (info(special.op).operands == 2) operands.insert(operands.begin(), b.splat(x.type(), special.order));
    return rounded(b, scaled(b, b.op(special.op, operands, x.type()), 64, 0));
  };
  g.add({g.either(subject, [&](Builder& b) { return look_up(b, x, F32, values); }), Grade::Whole, 400});
}

void add_tabulated(Generator& g, Op op, DType dtype, const std::function<uint64_t()>& draw,
                   const std::function<uint64_t(uint64_t, uint64_t)>& function) {
  const Value x = g.small_floats(g.any().shape()).value;
  Table left;
  Table right;
  Table values;
  for (int point = 0; point < kPoints; ++point) {
    left.push_back(draw());
    right.push_back(draw());
    values.push_back(function(left.back(), right.back()));
  }
  g.add({g.either([&](Builder& b) { return b.binary(op, look_up(b, x, dtype, left), look_up(b, x, dtype, right)); },
                  [&](Builder& b) { return look_up(b, x, dtype, values); })});
}

void add_high_product(Generator& g) {
  const DType dtype = g.choose<DType>({I4, U4, I8, U8, I16, U16, I32, U32, I64, U64});
  const int width = bit_width(dtype);
  auto draw = [&] { return g.one_in(5) ? ~uint64_t{0} << g.between(0, 63) : g.bits(); };
  auto widened = [&](uint64_t bits) {
    const __uint128_t top = __uint128_t{bits} << (128 - width);
    return is_signed(dtype) ? static_cast<__uint128_t>(static_cast<__int128_t>(top) >> (128 - width))
                            : top >> (128 - width);
  };
  add_tabulated(g, Mulhi, dtype, draw,
                [&](uint64_t a, uint64_t b) { return static_cast<uint64_t>(widened(a) * widened(b) >> width); });
}

void add_next_float(Generator& g) {
  const DType dtype = g.one_in(3) ? F64 : F32;
  // None is next to a subnormal number, which a GPU may flush.
  auto draw = [&] { return encode_float(dtype, g.choose<double>({1, -1, 0.3, -2, 3e9, HUGE_VAL, -HUGE_VAL, NAN})); };
  add_tabulated(g, NextAfter, dtype, draw, [&](uint64_t a, uint64_t b) {
    const double from = decode_float(dtype, a);
    const double to = decode_float(dtype, b);
    return encode_float(dtype, dtype == F64 ? std::nextafter(from, to)
                                            : std::nextafter(static_cast<float>(from), static_cast<float>(to)));
  });
}

void add_infinity_test(Generator& g) {
  const Value x = g.of_type({g.choose<DType>({F32, F32, F64, F16, BF16, F8E5M2}), g.any().shape()}, Grade::Exact).value;
  const Op op = g.choose<Op>({IsInf, IsPosInf, IsNegInf});
  auto meaning = [&](Builder& b) {
    return b.compare("EQ", op == IsInf ? b.unary(Abs, x) : x, b.splat(x.type(), op == IsNegInf ? -HUGE_VAL : HUGE_VAL));
  };
  g.add({g.either([&](Builder& b) { return b.op(op, {x}, {Bool, x.shape()}); }, meaning)});
}

// The second operand has the last few dimensions of the first, some of them as 1.
void add_broadcasting(Generator& g) {
  const Item x = g.tamed(g.summable(g.precise(), 2 * kSmall));
  const int64_t missing = g.between(0, x.rank());
  const Ints places = shifted(sequence(x.rank() - missing), missing);
  Ints shape = pick(x.shape(), places);
  for (int64_t& size : shape) size = g.one_in(3) ? 1 : size;
  const Value y = g.tamed(g.like(x, shape)).value;
  const Op op = g.choose<Op>({Add, Multiply, Minimum});
  const Attributes attributes = {{"op", std::string(info(op).name)}, {"broadcast_dimensions", places}};
  g.add({g.either([&](Builder& b) { return b.op(Broadcasting, {y, x.value}, x.type(), attributes); },
                  [&](Builder& b) { return b.binary(op, x.value, b.broadcast(y, x.shape(), places)); }),
         x.grade, kSmall * kSmall});
}

// A running sum, which is also a product with a triangle of ones.
void add_scan(Generator& g) {
  const Ints shape = {g.awkward_size(std::min<int64_t>(g.elements(), 70)), g.awkward_size(20)};
  const Value x = g.small_floats(shape).value;
  const Value start = g.small_floats({shape[1]}).value;
  const bool backwards = g.one_in(2);
  const Ints order = g.permutation(2);
  auto subject = [&](Builder& b) {
    const Region step = b.region({start.type(), start.type()}, [](Builder& inner, const Values& both) {
      return Values(2, inner.binary(Add, both[0], both[1]));
    });
    const Value input = b.transpose(x, order);
    const Attributes attributes = {{"dimension", order[0]}, {"is_reverse", backwards}, {"carries", int64_t{1}}};
    return b.transpose(b.node(ChloScan, {input, start}, {input.type(), start.type()}, attributes, {step})->result(),
                       order);
  };
  auto meaning = [&](Builder& b) {
    const Type cube(F32, {shape[0], shape[0], shape[1]});
    const Value taken = b.convert(b.compare(backwards ? "LE" : "GE", b.iota(cube, 0), b.iota(cube, 1)), F32);
    const Value terms = b.binary(Multiply, taken, b.broadcast(x, cube.shape, {1, 2}));
    return b.binary(Add, b.broadcast(start, shape, {1}), b.reduce(Add, terms, b.splat({F32, {}}, 0), {1}));
  };
  g.add({g.either(subject, meaning), Grade::Whole, kSmall * static_cast<double>(shape[0] + 1)});
}

// The groups share out the rows, or else the sum. Some are empty, and the last may end early.
void add_ragged_product(Generator& g) {
  const Ints sizes = g.shape(3, g.elements());
  const int64_t groups = g.between(1, 4);
  const int64_t ragged = g.between(0, 1);
  const Ints whole = concatenated({groups}, sizes);
  const Value x = g.small_floats(pick(whole, {1, 2})).value;
  const Ints rhs_places = ragged == 0 ? Ints{0, 2, 3} : Ints{2, 3};
  const Value y = g.small_floats(pick(whole, rhs_places)).value;
  Ints lengths;
  Ints group_of(sizes[ragged], -1);
  for (int64_t group = 0, start = 0; group < groups; start += lengths[group++]) {
    const int64_t left = sizes[ragged] - start;
    lengths.push_back(group == groups - 1 && g.one_in(2) ? left : g.between(0, left));
    std::fill_n(group_of.begin() + start, lengths.back(), group);
  }
  const Value group_sizes = g.parameter(Literal::from_integers({I32, {groups}}, lengths));
  const Value owners = g.parameter(Literal::from_integers({I32, {sizes[ragged]}}, group_of));
  const Ints summed = ragged == 0 ? Ints{0, 2} : Ints{2};
  auto subject = [&](Builder& b) {
    return b.op(RaggedDot, {x, y, group_sizes}, {F32, pick(whole, other_dimensions(4, summed))},
                {{"lhs_batching_dimensions", Ints()},
                 {"rhs_batching_dimensions", Ints()},
                 {"lhs_contracting_dimensions", Ints{1}},
                 {"rhs_contracting_dimensions", Ints{1 - ragged}},
                 {"lhs_ragged_dimensions", Ints{ragged}},
                 {"rhs_group_dimensions", ragged == 0 ? Ints{0} : Ints()}});
  };
  auto meaning = [&](Builder& b) {
    const Value inside = b.compare("EQ", b.broadcast(owners, whole, {ragged + 1}), b.iota({I32, whole}, 0));
    const Value terms = b.binary(Multiply, b.broadcast(x, whole, {1, 2}), b.broadcast(y, whole, rhs_places));
    return b.reduce(Add, b.binary(Multiply, terms, b.convert(inside, F32)), b.splat({F32, {}}, 0), summed);
  };
  g.add({g.either(subject, meaning), Grade::Whole, kSmall * kSmall * static_cast<double>(sizes[1])});
}

}  // namespace

void add_chlo(Generator& g) {
  g.choose<void (*)(Generator&)>({add_special_function, add_special_function, add_high_product, add_next_float,
                                  add_infinity_test, add_broadcasting, add_scan, add_ragged_product})(g);
}

}  // namespace canter::random
