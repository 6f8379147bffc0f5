#include "support/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>

#include "support/error.h"

namespace canter {
namespace {

using enum DTypeKind;
using enum FloatSpecials;

constexpr DTypeInfo kTypes[] = {
    {DType::Bool, "i1", Bool, 1},
    {DType::I2, "i2", Signed, 2},
    {DType::I4, "i4", Signed, 4},
    {DType::I8, "i8", Signed, 8},
    {DType::I16, "i16", Signed, 16},
    {DType::I32, "i32", Signed, 32},
    {DType::I64, "i64", Signed, 64},
    {DType::U2, "ui2", Unsigned, 2},
    {DType::U4, "ui4", Unsigned, 4},
    {DType::U8, "ui8", Unsigned, 8},
    {DType::U16, "ui16", Unsigned, 16},
    {DType::U32, "ui32", Unsigned, 32},
    {DType::U64, "ui64", Unsigned, 64},
    {DType::F4E2M1FN, "f4E2M1FN", Float, 4, 2, 1, 1, None},
    {DType::F6E2M3FN, "f6E2M3FN", Float, 6, 2, 3, 1, None},
    {DType::F6E3M2FN, "f6E3M2FN", Float, 6, 3, 2, 3, None},
    {DType::F8E3M4, "f8E3M4", Float, 8, 3, 4, 3},
    {DType::F8E4M3, "f8E4M3", Float, 8, 4, 3, 7},
    {DType::F8E4M3FN, "f8E4M3FN", Float, 8, 4, 3, 7, NanAllOnes},
    {DType::F8E4M3FNUZ, "f8E4M3FNUZ", Float, 8, 4, 3, 8, NanNegativeZero},
    {DType::F8E4M3B11FNUZ, "f8E4M3B11FNUZ", Float, 8, 4, 3, 11, NanNegativeZero},
    {DType::F8E5M2, "f8E5M2", Float, 8, 5, 2, 15},
    {DType::F8E5M2FNUZ, "f8E5M2FNUZ", Float, 8, 5, 2, 16, NanNegativeZero},
    {DType::F8E8M0FNU, "f8E8M0FNU", Float, 8, 8, 0, 127, NanAllOnes},
    {DType::F16, "f16", Float, 16, 5, 10, 15},
    {DType::BF16, "bf16", Float, 16, 8, 7, 127},
    {DType::F32, "f32", Float, 32, 8, 23, 127},
    {DType::F64, "f64", Float, 64, 11, 52, 1023},
    {DType::C64, "complex<f32>", Complex, 64},
    {DType::C128, "complex<f64>", Complex, 128},
    {DType::Token, "!stablehlo.token", Token, 0},
};
static_assert(std::size(kTypes) == static_cast<size_t>(DType::Token) + 1);

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

DType integer_type(DTypeKind kind, int bits) {
  for (const DTypeInfo& row : kTypes) {
    if (row.kind == kind && row.bits == bits) return row.dtype;
  }
  fail(ErrorKind::Internal, "there is no integer type of {} bits", bits);
}

// f8E8M0FNU is a bare exponent: it has no sign, no zero and no subnormals.
uint64_t encode_exponent_only(double value) {
  constexpr int kNanBits = 0xFF;
  if (!(value > 0) || std::isinf(value)) return kNanBits;
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::clamp(exponent + 126 + (fraction >= 0.75 ? 1 : 0), 0, kNanBits);
}

}  // namespace

const DTypeInfo& info(DType dtype) { return kTypes[static_cast<size_t>(dtype)]; }

std::optional<DType> find_dtype(std::string_view name) {
  for (const DTypeInfo& row : kTypes) {
    if (row.name == name) return row.dtype;
  }
  return std::nullopt;
}

DType signed_type(int bits) { return integer_type(Signed, bits); }
DType unsigned_type(int bits) { return integer_type(Unsigned, bits); }

std::pair<int64_t, int64_t> integer_range(DType dtype) {
  const int64_t count = int64_t{1} << bit_width(dtype);
  const int64_t lowest = is_signed(dtype) ? -count / 2 : 0;
  return {lowest, lowest + count - 1};
}

double decode_float(DType dtype, uint64_t bits) {
  if (dtype == DType::F64) return std::bit_cast<double>(bits);
  if (dtype == DType::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (dtype == DType::F8E8M0FNU)
    return (bits & 0xFF) == 0xFF ? kNan : std::ldexp(1, static_cast<int>(bits & 0xFF) - 127);

  const DTypeInfo& format = info(dtype);
  const uint64_t sign_bit = uint64_t{1} << (format.bits - 1);
  const uint64_t unit = uint64_t{1} << format.mantissa_bits;
  const double sign = (bits & sign_bit) != 0 ? -1 : 1;
  const uint64_t magnitude = bits & (sign_bit - 1);
  const uint64_t mantissa = magnitude & (unit - 1);
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  if (format.specials == Ieee && exponent == (1 << format.exponent_bits) - 1) {
    return std::copysign(mantissa == 0 ? HUGE_VAL : kNan, sign);
  }
  if (format.specials == NanAllOnes && magnitude == sign_bit - 1) return std::copysign(kNan, sign);
  if (format.specials == NanNegativeZero && magnitude == 0 && sign < 0) return kNan;
  const auto significand = static_cast<double>(exponent == 0 ? mantissa : mantissa + unit);
  return sign * std::ldexp(significand, std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

uint64_t encode_float(DType dtype, double value) {
  if (dtype == DType::F64) return std::bit_cast<uint64_t>(value);
  if (dtype == DType::F32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype == DType::F8E8M0FNU) return encode_exponent_only(value);

  const DTypeInfo& format = info(dtype);
  const uint64_t sign_bit = uint64_t{1} << (format.bits - 1);
  const uint64_t unit = uint64_t{1} << format.mantissa_bits;
  const uint64_t sign = std::signbit(value) ? sign_bit : 0;
  const uint64_t infinity = sign_bit - unit;
  if (std::isnan(value)) {
    if (format.specials == Ieee) return sign | infinity | (unit >> 1);
    return format.specials == NanAllOnes ? sign | (sign_bit - 1) : sign_bit;
  }

  // A significand that rounds up to the next power of two carries into the exponent field by itself.
  uint64_t magnitude = sign_bit;
  if (std::isfinite(value)) {
    const int lowest = 1 - format.bias;
    const int exponent = value == 0 ? lowest : std::max(std::ilogb(value), lowest);
    const double significand = std::nearbyint(std::ldexp(std::fabs(value), format.mantissa_bits - exponent));
    magnitude = static_cast<uint64_t>(exponent - lowest) * unit + static_cast<uint64_t>(significand);
  }
  if (format.specials == Ieee) return sign | std::min(magnitude, infinity);
  if (format.specials != NanNegativeZero) return sign | std::min(magnitude, sign_bit - 1);
  if (magnitude >= sign_bit) return sign_bit;
  return magnitude == 0 ? 0 : sign | magnitude;
}

}  // namespace canter
