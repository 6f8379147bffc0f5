// Random elementwise ops.
#include <algorithm>
#include <cmath>

#include "testing/random/generator.h"

namespace canter::random {
namespace {

using enum Op;

void add_integer_op(Generator& g, const Item& x) {
  std::vector<Op> ops = {Not, And, Or, Xor, Add, Multiply, Maximum, Minimum};
  if (is_integer(x.dtype())) {
    ops.insert(ops.end(), {Add, Multiply, Subtract, Divide, Remainder, Power, Negate, Popcnt, CountLeadingZeros,
                           ShiftLeft, ShiftRightArithmetic, ShiftRightLogical});
  }
  if (is_signed(x.dtype())) ops.insert(ops.end(), {Abs, Sign});
  const Op op = g.choose(ops);
  g.add({info(op).operands == 1 ? g.builder().unary(op, x.value)
                                : g.builder().binary(op, x.value, g.like(x, x.shape()).value)});
}

void add_whole_op(Generator& g, Item x) {
  const Op op = g.choose<Op>({Add, Add, Subtract, Multiply, Multiply, Maximum, Minimum, Abs, Negate, Sign});
  if (info(op).operands == 1) {
    g.add(x.with(g.builder().unary(op, x.value)));
    return;
  }
  x = g.summable(x, 2 * kSmall);
  const Item y = g.tamed(g.like(x, x.shape()));
  const double bound = op == Multiply ? x.bound * y.bound : x.bound + y.bound;
  const bool swapped = g.one_in(2);
  g.add({g.builder().binary(op, swapped ? y.value : x.value, swapped ? x.value : y.value), Grade::Whole, bound});
}

void add_exact_op(Generator& g, const Item& x) {
  Builder& b = g.builder();
  const Op op = g.choose<Op>({Abs, Negate, Sign, Ceil, Floor, RoundNearestAfz, RoundNearestEven, IsFinite, Sqrt, Add,
                              Subtract, Remainder, Maximum, Minimum, ReducePrecision});
  if (op == ReducePrecision && bit_width(x.dtype()) >= 16) {
    g.add({b.op(op, {x.value}, x.type(), {{"exponent_bits", g.between(2, 11)}, {"mantissa_bits", g.between(0, 24)}})});
  } else if (info(op).operands == 2) {
    g.add({b.binary(op, x.value, g.like(x, x.shape()).value)});
  } else {
    g.add({b.unary(op == ReducePrecision ? Negate : op, x.value)});
  }
}

void add_approximate_op(Generator& g, const Item& x) {
  std::vector<Op> ops = {Cbrt,     Cosine, Erf, Exponential, ExponentialMinusOne, Log, LogPlusOne,
                         Logistic, Sine,   Tan, Tanh};
  // The rest would tell the two zeros apart.
  if (x.grade == Grade::Exact) ops.insert(ops.end(), {Rsqrt, Atan2, Divide, Divide, Multiply, Multiply, Power});
  const Op op = g.choose(ops);
  const Value y = info(op).operands == 1 ? x.value : g.like(x, x.shape()).value;
  auto in = [&](DType work) {
    return [&, work](Builder& b) {
      const Value first = b.convert(x.value, work);
      return b.convert(info(op).operands == 1 ? b.unary(op, first) : b.binary(op, first, b.convert(y, work)),
                       x.dtype());
    };
  };
  // That type has no zero, so it shows that narrow types are computed as f32: what underflows there becomes NaN.
  const bool shows_underflow = x.dtype() == DType::F8E8M0FNU;
  g.add({shows_underflow ? g.either(in(x.dtype()), in(DType::F32)) : in(x.dtype())(g.builder()), Grade::Approximate});
}

}  // namespace

void add_elementwise(Generator& g) {
  const Item x = g.precise();
  if (!is_float(x.dtype())) {
    add_integer_op(g, x);
  } else if (g.one_in(x.grade == Grade::Whole ? 6 : 2)) {
    add_approximate_op(g, x);
  } else if (x.grade == Grade::Whole) {
    add_whole_op(g, x);
  } else {
    add_exact_op(g, x);
  }
}

void add_conversion(Generator& g) {
  Builder& b = g.builder();
  const Item x = g.precise();
  const DType to = g.any_dtype();
  if (bit_width(to) == bit_width(x.dtype()) && g.one_in(2)) {
    // Arithmetic need not keep a NaN's bits, so floats are fresh.
    g.add({b.bitcast(is_float(x.dtype()) ? g.fresh(x.type(), Grade::Exact).value : x.value, to)});
  } else if (!is_float(to) || (x.grade == Grade::Exact && (is_float(x.dtype()) || bit_width(to) < 16))) {
    g.add({b.convert(x.value, to)});
  } else if (x.grade == Grade::Whole) {
    const Item small = bit_width(to) > bit_width(x.dtype()) ? x : g.tamed(x);
    g.add(small.with(b.convert(small.value, bit_width(to) < 16 ? DType::F32 : to)));
  } else if (bit_width(x.dtype()) <= 8) {
    g.add({b.convert(x.value, to), Grade::Whole, std::ldexp(1, bit_width(x.dtype()))});
  } else {
    g.add({b.convert(x.value, to), bit_width(to) == 16 ? Grade::Approximate : Grade::Exact});
  }
}

void add_selection(Generator& g) {
  Builder& b = g.builder();
  const Item x = g.precise();
  const Value other = g.like(x, x.shape()).value;
  const Value condition = b.compare(g.choose<const char*>({"EQ", "NE", "LT", "LE", "GT", "GE"}), x.value, other);
  if (g.one_in(4)) {
    g.add({condition});
    return;
  }
  const Item first = g.one_in(2) ? x : g.of_type(Type(g.any_dtype(), x.shape()), Grade::Whole);
  const Item second = g.like(first, x.shape());
  g.add({b.select(condition, first.value, second.value), first.grade, std::max(first.bound, second.bound)});
}

}  // namespace canter::random
