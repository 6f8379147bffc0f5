#include "compiler/plan/elementwise.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/kernel/floats.h"
#include "compiler/kernel/index.h"
#include "compiler/kernel/math.h"
#include "compiler/plan/saturate.h"

namespace canter::plan {
namespace {

using namespace kernel;  // NOLINT(google-build-using-namespace): this file is written in the kernel IR.

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr widen(Expr x, DType dtype) {
  if (!is_narrow_float(dtype)) return x;
  return is_half(x->type) ? cast(x, Scalar::F32) : decode_bits(dtype, x);
}

Expr round_to(Expr x, DType dtype) {
  const Scalar type = scalar_of(dtype);
  const bool has_cast = !is_narrow_float(dtype) || (is_half(type) && x->type == Scalar::F32);
  return has_cast ? cast(x, type) : bitcast(encode_bits(dtype, x), type);
}

Expr low_bits(Expr x, DType dtype) {
  return bit_width(dtype) < bits_of(x->type) ? x & ((int64_t{1} << bit_width(dtype)) - 1) : x;
}

Expr sign_extend(Expr x, DType dtype) {
  const int spare = bits_of(x->type) - bit_width(dtype);
  return signed_shift(x << spare, spare);
}

Expr wrap(Expr x, DType dtype) { return is_signed(dtype) ? sign_extend(x, dtype) : low_bits(x, dtype); }

// A 32-bit integer with at most 24 significant bits, that rounds to any narrow float as `x` does.
Expr rounded_to_odd(Expr x, bool has_sign) {
  const Expr fits = compare(Kind::ULt, has_sign ? x + (1 << 24) : x, x.like(has_sign ? 1 << 25 : 1 << 24));
  return select(fits, x, (x | ((x & 0xFF) + 0xFF)) & -0x100);
}

// An f32 that rounds to any narrow float as the 32- or 64-bit integer `x` does. No step rounds but to odd.
Expr to_f32_rounded_to_odd(Expr x, bool has_sign) {
  const Kind kind = has_sign ? Kind::Cast : Kind::UCast;
  if (x->type == Scalar::I32) return make(kind, Scalar::F32, {rounded_to_odd(x, has_sign)});
  // Drops 16 bits at a time until 32 hold the rest. That leaves 15 or more, and f16 needs its own 11 and two others.
  Expr scale = cast(x.pool().constant(Scalar::I32, 1), Scalar::F32);
  for (int step = 0; step < 2; ++step) {
    const Expr fits = equal(x, make(kind, Scalar::I64, {cast(x, Scalar::I32)}));
    const Expr sticky = x | ((x & 0xFFFF) + 0xFFFF);
    x = select(fits, x, binary(has_sign ? Kind::Sar : Kind::Shr, sticky, x.like(16)));
    scale = select(fits, scale, scale * scale.like(0x1p16));
  }
  return to_f32_rounded_to_odd(cast(x, Scalar::I32), has_sign) * scale;
}

Expr integer_division(Op op, DType dtype, Expr a, Expr b) {
  const bool divides = op == Op::Divide;
  const Expr by_zero = equal(b, b.like(0));
  const Expr by_minus_one = is_signed(dtype) ? equal(b, b.like(-1)) : b.pool().boolean(false);
  const Kind kind = is_signed(dtype) ? (divides ? Kind::Div : Kind::Rem) : (divides ? Kind::UDiv : Kind::URem);
  const Expr plain = binary(kind, a, b);
  return divides ? select(by_zero, a.like(-1), select(by_minus_one, -a, plain))
                 : select(by_zero, a, select(by_minus_one, a.like(0), plain));
}

Expr integer_power(DType dtype, Expr base, Expr exponent) {
  Pool& pool = base.pool();
  const int steps = bit_width(dtype) - (is_signed(dtype) ? 1 : 0);
  Expr result = base.like(1);
  Expr square = base;
  for (int bit = 0; bit < steps; ++bit, square = square * square) {
    result =
        select(unequal(exponent & static_cast<int64_t>(uint64_t{1} << bit), exponent.like(0)), result * square, result);
  }
  const Expr unit = equal(base, base.like(1)) | equal(base, base.like(-1));
  const Expr negative = is_signed(dtype) ? exponent < exponent.like(0) : pool.boolean(false);
  return select(negative & ~unit, base.like(0), result);
}

Expr shift(Op op, DType dtype, Expr x, Expr count) {
  const Expr width = x.like(bit_width(dtype));
  if (op == Op::ShiftRightArithmetic) {
    return binary(Kind::Sar, sign_extend(x, dtype), binary(Kind::UMin, count, width - 1));
  }
  const bool is_short = count.is(Kind::FromIndex) && in_range(count[0], bit_width(dtype)).is_constant(1);
  const Expr safe = is_short ? count : count & (bits_of(x->type) - 1);
  const Expr moved = op == Op::ShiftLeft ? binary(Kind::Shl, x, safe) : binary(Kind::Shr, low_bits(x, dtype), safe);
  return is_short ? moved : select(compare(Kind::ULt, count, width), moved, x.like(0));
}

Expr integer_op(Op op, DType dtype, const Exprs& operands) {
  const Expr a = operands[0];
  const Expr b = operands.back();
  switch (op) {
    case Op::Abs: return is_signed(dtype) ? unary(Kind::Abs, a) : a;
    case Op::Negate: return a.like(0) - a;
    case Op::Not: return ~a;
    case Op::Popcnt: return unary(Kind::Popcnt, low_bits(a, dtype));
    case Op::CountLeadingZeros: return unary(Kind::Clz, low_bits(a, dtype)) - (bits_of(a->type) - bit_width(dtype));
    case Op::Sign:
      if (!is_signed(dtype)) return binary(Kind::UMin, a, a.like(1));
      return binary(Kind::Max, binary(Kind::Min, a, a.like(1)), a.like(-1));
    case Op::Subtract: return a - b;
    case Op::Divide:
    case Op::Remainder: return integer_division(op, dtype, a, b);
    case Op::Power: return integer_power(dtype, a, b);
    case Op::ShiftLeft:
    case Op::ShiftRightArithmetic:
    case Op::ShiftRightLogical: return shift(op, dtype, a, b);
    default: break;
  }
  const DType whole_bytes = is_signed(dtype) ? DType::I8 : (is_unsigned(dtype) ? DType::U8 : dtype);
  const Kind kind = combiner_kind(op, whole_bytes);
  expect(kind != Kind::Const, "an integer op has a lowering");
  return binary(kind, a, b);
}

// Small multiples of a half need no logarithm.
Expr power(Expr x, Expr y) {
  const double twice = y.is(Kind::Const) ? 2 * y.real() : 0.5;
  if (twice != std::floor(twice) || std::abs(twice) > 6 || twice == 5 || twice < -4) {
    return math(MathFunction::Pow, {x, y});
  }
  const int halves = std::abs(static_cast<int>(twice));
  const bool root = halves % 2 == 1;
  // pow() treats -0 and -infinity as positive where a square root would not.
  const Expr base = root ? select(equal(x, x.like(-kInfinity)), x.like(kInfinity), x + x.like(0)) : x;
  Expr result = root ? unary(Kind::Sqrt, base) : x.like(1);
  // The plain power could overflow where its inverse is subnormal.
  if (twice < -2) return x.like(1) / base / (root ? result : base);
  for (int i = 0; i < halves / 2; ++i) result = base * result;
  return twice < 0 ? x.like(1) / result : result;
}

Expr round_away(Expr x) {
  const Expr whole = unary(Kind::Trunc, x);
  return select(unary(Kind::Abs, x - whole) >= x.like(0.5), whole + with_sign_of(x.like(1), x), whole);
}

Expr logistic(Expr x) {
  const Expr small = math(MathFunction::Exp, {-unary(Kind::Abs, x)});
  return select(x < x.like(0), small, x.like(1)) / (small + x.like(1));
}

Expr real_op(Op op, Expr a, Expr b) {
  switch (op) {
    case Op::Abs: return unary(Kind::Abs, a);
    case Op::Negate: return -a;
    case Op::Ceil: return unary(Kind::Ceil, a);
    case Op::Floor: return unary(Kind::Floor, a);
    case Op::RoundNearestEven: return unary(Kind::RoundEven, a);
    case Op::RoundNearestAfz: return round_away(a);
    case Op::Sign: return select(unary(Kind::Abs, a) > a.like(0), with_sign_of(a.like(1), a), a);
    case Op::Sqrt: return unary(Kind::Sqrt, a);
    case Op::Rsqrt: return a.like(1) / unary(Kind::Sqrt, a);
    case Op::Logistic: return logistic(a);
    case Op::Cbrt: return math(MathFunction::Cbrt, {a});
    case Op::Cosine: return math(MathFunction::Cos, {a});
    case Op::Erf: return math(MathFunction::Erf, {a});
    case Op::Exponential: return math(MathFunction::Exp, {a});
    case Op::ExponentialMinusOne: return math(MathFunction::Expm1, {a});
    case Op::Log: return math(MathFunction::Log, {a});
    case Op::LogPlusOne: return math(MathFunction::Log1p, {a});
    case Op::Sine: return math(MathFunction::Sin, {a});
    case Op::Tan: return math(MathFunction::Tan, {a});
    case Op::Tanh: return math(MathFunction::Tanh, {a});
    case Op::Atan2: return math(MathFunction::Atan2, {a, b});
    case Op::Remainder: return math(MathFunction::Fmod, {a, b});
    case Op::Power: return power(a, b);
    case Op::Subtract: return a - b;
    case Op::Divide: return a / b;
    default: break;
  }
  const Kind kind = combiner_kind(op, DType::F32);
  expect(kind != Kind::Const, "a float op has a lowering");
  return binary(kind, a, b);
}

// A signed integer that sorts as the float does in the total order.
Expr total_order_key(Expr x, DType dtype) {
  if (dtype == DType::F8E8M0FNU) return unsigned_cast(x, Scalar::I16);
  const Expr word = sign_extend(bits(x), dtype);
  return word ^ (signed_shift(word, bits_of(word->type) - 1) >> (bits_of(word->type) - bit_width(dtype) + 1));
}

Expr comparison(const Node& node, Expr a, Expr b) {
  const DType dtype = node.operands[0].dtype();
  if (is_float(dtype)) {
    const bool total =
        node.attributes.find("compare_type") != nullptr && node.attributes.text("compare_type") == "TOTALORDER";
    a = total ? total_order_key(a, dtype) : widen(a, dtype);
    b = total ? total_order_key(b, dtype) : widen(b, dtype);
  }
  const std::string& direction = node.attributes.text("comparison_direction");
  if (direction == "EQ") return equal(a, b);
  if (direction == "NE") return unequal(a, b);
  if (direction[0] == 'G') std::swap(a, b);
  const bool has_sign = is_float(dtype) || is_signed(dtype);
  if (direction[1] == 'T') return compare(has_sign ? Kind::Lt : Kind::ULt, a, b);
  return compare(has_sign ? Kind::Le : Kind::ULe, a, b);
}

}  // namespace

Scalar scalar_of(DType dtype) {
  switch (dtype) {
    case DType::F16: return Scalar::F16;
    case DType::BF16: return Scalar::BF16;
    case DType::F32: return Scalar::F32;
    case DType::F64: return Scalar::F64;
    default: return integer_of(bit_width(dtype));
  }
}

Expr literal_element(Pool& pool, const Literal& literal, int64_t index) {
  const DType dtype = literal.type().dtype;
  return pool.constant(scalar_of(dtype),
                       is_signed(dtype) ? literal.integer(index) : static_cast<int64_t>(literal.bits(index)));
}

Expr convert(Expr x, DType from, DType to) {
  if (from == to) return x;
  x = widen(x, from);
  if (to == DType::Bool) return unequal(x, x.like(0));
  if (is_float(from)) return is_float(to) ? round_to(x, to) : saturate(x, to);
  const Kind kind = is_signed(from) ? Kind::Cast : Kind::UCast;
  if (!is_float(to)) return wrap(make(kind, scalar_of(to), {x}), to);
  const Scalar real = to == DType::F64 ? Scalar::F64 : Scalar::F32;
  if (bit_width(from) < 32) return round_to(cast(make(kind, Scalar::I32, {x}), real), to);
  return round_to(is_narrow_float(to) ? to_f32_rounded_to_odd(x, is_signed(from)) : make(kind, real, {x}), to);
}

Kind combiner_kind(Op op, DType dtype) {
  const bool logical = dtype == DType::Bool;
  if (is_narrow_float(dtype) || (bit_width(dtype) < 8 && !logical)) return Kind::Const;
  switch (op) {
    case Op::Add: return logical ? Kind::Or : Kind::Add;
    case Op::Multiply: return logical ? Kind::And : Kind::Mul;
    case Op::Maximum: return logical ? Kind::Or : (is_unsigned(dtype) ? Kind::UMax : Kind::Max);
    case Op::Minimum: return logical ? Kind::And : (is_unsigned(dtype) ? Kind::UMin : Kind::Min);
    case Op::And: return Kind::And;
    case Op::Or: return Kind::Or;
    case Op::Xor: return Kind::Xor;
    default: return Kind::Const;
  }
}

Expr apply_elementwise(const Node& node, const Exprs& operands) {
  const DType from = node.operands[0].dtype();
  const DType to = node.type().dtype;
  const Expr x = operands[0];
  switch (node.op) {
    case Op::Select: return select(x, operands[1], operands[2]);
    case Op::Compare: return comparison(node, x, operands[1]);
    case Op::Convert: return convert(x, from, to);
    case Op::BitcastConvert: return bit_width(to) < 8 ? wrap(x, to) : bitcast(x, scalar_of(to));
    case Op::IsFinite: return unary(Kind::Abs, widen(x, from)) < widen(x, from).like(kInfinity);
    case Op::ReducePrecision: {
      auto count = [&](const char* name) {
        return static_cast<int>(std::min<int64_t>(node.attributes.integer(name), 64));
      };
      return round_to(reduce_precision(widen(x, from), from, count("exponent_bits"), count("mantissa_bits")), to);
    }
    default: break;
  }
  if (!is_float(from)) return wrap(integer_op(node.op, from, operands), to);
  const Expr wide = real_op(node.op, widen(x, from), widen(operands.back(), from));
  const bool is_exact = node.op == Op::Maximum || node.op == Op::Minimum || node.op == Op::Negate || node.op == Op::Abs;
  if (to == DType::BF16 && is_exact) return bitcast(cast(bits(wide) >> 16, Scalar::I16), Scalar::BF16);
  return round_to(wide, to);
}

int elementwise_cost(const Node& node) {
  const int rounding = is_narrow_float(node.type().dtype) ? 4 : 0;
  switch (node.op) {
    case Op::BitcastConvert: return 0;
    case Op::Select: return 1;
    case Op::Convert: return 2 + rounding;
    case Op::Divide:
    case Op::Sqrt: return 4 + rounding;
    case Op::Rsqrt: return 8 + rounding;
    case Op::Exponential:
    case Op::ExponentialMinusOne: return 14 + rounding;
    case Op::Cosine:
    case Op::Erf:
    case Op::Log:
    case Op::LogPlusOne:
    case Op::Logistic:
    case Op::Sine:
    case Op::Tanh: return 25 + rounding;
    case Op::Atan2:
    case Op::Cbrt:
    case Op::Power:
    case Op::Tan: return 60;
    case Op::Remainder: return is_float(node.type().dtype) ? 20 : 8;
    default: return 1 + rounding;
  }
}

}  // namespace canter::plan
