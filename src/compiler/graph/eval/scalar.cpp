#include "compiler/graph/eval/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>

namespace canter::eval {
namespace {

int64_t sign_extend(Bits bits, int width) { return static_cast<int64_t>(bits << (64 - width)) >> (64 - width); }

[[noreturn]] void unknown(Op op, DType dtype) {
  fail(ErrorKind::Unsupported, "the evaluator has no {} of {}", info(op).name, info(dtype).name);
}

Bits float_to_integer(DType dtype, double value) {
  if (std::isnan(value)) return 0;
  const int magnitude_bits = bit_width(dtype) - (is_signed(dtype) ? 1 : 0);
  const double limit = std::ldexp(1, magnitude_bits);
  const Bits highest = ~Bits{0} >> (64 - magnitude_bits);
  if (value >= limit) return highest;
  if (!is_signed(dtype)) return value <= 0 ? 0 : static_cast<Bits>(value);
  return truncate(dtype, value <= -limit ? ~highest : static_cast<int64_t>(value));
}

// Rounding to odd on the way through a double makes the two roundings equal to one.
Bits integer_to_float(DType from, DType to, Bits bits) {
  const bool negative = is_signed(from) && sign_extend(bits, bit_width(from)) < 0;
  Bits magnitude = negative ? 0 - static_cast<Bits>(sign_extend(bits, bit_width(from))) : bits;
  if (to != DType::F64 && magnitude >> 53 != 0 && magnitude % 2048 != 0) magnitude = (magnitude & ~Bits{2047}) | 2048;
  const auto value = static_cast<double>(magnitude);
  return encode_float(to, negative ? -value : value);
}

double reduce_precision(const Node& node, DType dtype, double value) {
  const int64_t mantissa_bits = node.attributes.integer("mantissa_bits");
  if (std::isnan(value) && mantissa_bits == 0) return HUGE_VAL;
  if (!std::isfinite(value) || value == 0) return value;
  const int64_t exponent_bits = node.attributes.integer("exponent_bits");
  const DTypeInfo& format = info(dtype);
  if (mantissa_bits < format.mantissa_bits) {
    const int dropped = format.mantissa_bits - static_cast<int>(mantissa_bits);
    const Bits bits = encode_float(dtype, std::fabs(value));
    const Bits rounded = (bits + (Bits{1} << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped << dropped;
    value = std::copysign(decode_float(dtype, rounded), value);
  }
  if (exponent_bits < format.exponent_bits) {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    if (std::fabs(value) >= std::ldexp(1, bias + 1)) return std::copysign(HUGE_VAL, value);
    if (std::fabs(value) < std::ldexp(1, 1 - bias)) return std::copysign(0, value);
  }
  return value;
}

double float_unary(const Node& node, DType dtype, double x) {
  const long double wide = x;
  switch (node.op) {
    case Op::Abs: return std::fabs(x);
    case Op::Cbrt: return static_cast<double>(std::cbrt(wide));
    case Op::Ceil: return std::ceil(x);
    case Op::Cosine: return std::cos(x);
    case Op::Erf: return std::erf(x);
    case Op::Exponential: return std::exp(x);
    case Op::ExponentialMinusOne: return std::expm1(x);
    case Op::Floor: return std::floor(x);
    case Op::Log: return std::log(x);
    case Op::LogPlusOne: return std::log1p(x);
    case Op::Logistic: return static_cast<double>(1 / (1 + std::exp(-wide)));
    case Op::Negate: return -x;
    case Op::ReducePrecision: return reduce_precision(node, dtype, x);
    case Op::RoundNearestAfz: return std::round(x);
    case Op::RoundNearestEven: return std::nearbyint(x);
    case Op::Rsqrt: return static_cast<double>(1 / std::sqrt(wide));
    case Op::Sign: return x == 0 || std::isnan(x) ? x : std::copysign(1, x);
    case Op::Sine: return std::sin(x);
    case Op::Sqrt: return std::sqrt(x);
    case Op::Tan: return std::tan(x);
    case Op::Tanh: return std::tanh(x);
    default: unknown(node.op, dtype);
  }
}

uint64_t integer_unary(Op op, DType dtype, Bits x) {
  const bool negative = to_integer(dtype, x) < 0;
  switch (op) {
    case Op::Abs: return negative ? 0 - x : x;
    case Op::CountLeadingZeros: return std::countl_zero(x) - (64 - bit_width(dtype));
    case Op::Negate: return 0 - x;
    case Op::Not: return ~x;
    case Op::Popcnt: return std::popcount(x);
    case Op::Sign: return negative ? ~Bits{0} : std::min<Bits>(x, 1);
    default: unknown(op, dtype);
  }
}

double float_binary(Op op, DType dtype, double a, double b) {
  const bool a_is_lower = a < b || (a == b && std::signbit(a));
  switch (op) {
    case Op::Add: return a + b;
    case Op::Atan2: return std::atan2(a, b);
    case Op::Divide: return a / b;
    case Op::Maximum: return std::isunordered(a, b) ? a + b : (a_is_lower ? b : a);
    case Op::Minimum: return std::isunordered(a, b) ? a + b : (a_is_lower ? a : b);
    case Op::Multiply: return a * b;
    case Op::Power: return std::pow(a, b);
    case Op::Remainder: return std::fmod(a, b);
    case Op::Subtract: return a - b;
    default: unknown(op, dtype);
  }
}

uint64_t integer_power(DType dtype, Bits base, Bits exponent) {
  if (to_integer(dtype, exponent) < 0 && std::abs(std::max<int64_t>(to_integer(dtype, base), -2)) != 1) return 0;
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

std::strong_ordering integer_order(DType dtype, Bits a, Bits b) {
  return is_signed(dtype) ? to_integer(dtype, a) <=> to_integer(dtype, b) : a <=> b;
}

uint64_t integer_binary(Op op, DType dtype, Bits a, Bits b) {
  const int width = bit_width(dtype);
  const int64_t signed_a = sign_extend(a, width);
  const int64_t signed_b = sign_extend(b, width);
  switch (op) {
    case Op::Add: return dtype == DType::Bool ? a | b : a + b;
    case Op::And: return a & b;
    case Op::Divide:
      if (b == 0) return ~Bits{0};
      if (!is_signed(dtype)) return a / b;
      return signed_b == -1 ? 0 - a : signed_a / signed_b;
    case Op::Maximum: return std::is_lt(integer_order(dtype, a, b)) ? b : a;
    case Op::Minimum: return std::is_lt(integer_order(dtype, a, b)) ? a : b;
    case Op::Multiply: return a * b;
    case Op::Or: return a | b;
    case Op::Power: return integer_power(dtype, a, b);
    case Op::Remainder:
      if (b == 0) return a;
      if (!is_signed(dtype)) return a % b;
      return signed_b == -1 ? 0 : signed_a % signed_b;
    case Op::ShiftLeft: return b >= width ? 0 : a << b;
    case Op::ShiftRightArithmetic: return signed_a >> std::min<Bits>(b, 63);
    case Op::ShiftRightLogical: return b >= width ? 0 : a >> b;
    case Op::Subtract: return a - b;
    case Op::Xor: return a ^ b;
    default: unknown(op, dtype);
  }
}

// Sign and magnitude as one integer that orders -NaN < -inf < -0 < +0 < inf < NaN.
int64_t total_order_key(DType dtype, Bits bits) {
  if (dtype == DType::F8E8M0FNU) return static_cast<int64_t>(bits);
  const Bits sign = Bits{1} << (bit_width(dtype) - 1);
  if (info(dtype).specials == FloatSpecials::NanNegativeZero && bits == sign) return INT64_MIN;
  const auto magnitude = static_cast<int64_t>(bits & (sign - 1));
  return (bits & sign) != 0 ? -1 - magnitude : magnitude;
}

bool compare(const Node& node, DType dtype, Bits a, Bits b) {
  std::partial_ordering order = std::partial_ordering::unordered;
  if (!is_float(dtype)) {
    order = integer_order(dtype, a, b);
  } else if (node.attributes.find("compare_type") != nullptr && node.attributes.text("compare_type") == "TOTALORDER") {
    order = total_order_key(dtype, a) <=> total_order_key(dtype, b);
  } else {
    order = decode_float(dtype, a) <=> decode_float(dtype, b);
  }
  const std::string& direction = node.attributes.text("comparison_direction");
  if (direction == "EQ") return std::is_eq(order);
  if (direction == "NE") return std::is_neq(order);
  if (direction == "LT") return std::is_lt(order);
  if (direction == "LE") return std::is_lteq(order);
  return direction == "GT" ? std::is_gt(order) : std::is_gteq(order);
}

}  // namespace

Bits truncate(DType dtype, uint64_t value) { return value & (~Bits{0} >> (64 - bit_width(dtype))); }

int64_t to_integer(DType dtype, Bits bits) {
  return is_signed(dtype) ? sign_extend(bits, bit_width(dtype)) : static_cast<int64_t>(std::min<Bits>(bits, INT64_MAX));
}

Bits convert(DType from, DType to, Bits bits) {
  if (from == to) return bits;
  if (is_float(from)) {
    const double value = decode_float(from, bits);
    if (to == DType::Bool) return value != 0 ? 1 : 0;
    return is_float(to) ? encode_float(to, value) : float_to_integer(to, value);
  }
  if (to == DType::Bool) return bits != 0 ? 1 : 0;
  if (is_float(to)) return integer_to_float(from, to, bits);
  return truncate(to, is_signed(from) ? sign_extend(bits, bit_width(from)) : bits);
}

Bits apply_binary(Op op, DType dtype, Bits a, Bits b) {
  if (!is_float(dtype)) return truncate(dtype, integer_binary(op, dtype, a, b));
  return encode_float(dtype, float_binary(op, dtype, decode_float(dtype, a), decode_float(dtype, b)));
}

Bits apply_elementwise(const Node& node, const std::array<Bits, 3>& operands) {
  const auto [a, b, c] = operands;
  const DType dtype = node.operands[0].dtype();
  switch (node.op) {
    case Op::BitcastConvert: return a;
    case Op::Compare: return compare(node, dtype, a, b) ? 1 : 0;
    case Op::Convert: return convert(dtype, node.type().dtype, a);
    case Op::IsFinite: return std::isfinite(decode_float(dtype, a)) ? 1 : 0;
    case Op::Select: return a != 0 ? b : c;
    default: break;
  }
  if (node.operands.size() == 2) return apply_binary(node.op, dtype, a, b);
  if (!is_float(dtype)) return truncate(dtype, integer_unary(node.op, dtype, a));
  return encode_float(dtype, float_unary(node, dtype, decode_float(dtype, a)));
}

}  // namespace canter::eval
