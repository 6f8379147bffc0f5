#include "compiler/kernel/floats.h"

#include <cmath>
#include <limits>

namespace canter::kernel {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

const DTypeInfo& info_of(Expr x) { return info(format_of(x->type)); }

// Adds what makes dropping the low `shift` bits round to nearest even.
Expr add_rounding(Expr word, int shift) { return word + ((word >> shift) & 1) + ((int64_t{1} << (shift - 1)) - 1); }

Expr decode_exponent_only(Expr word) {
  const Expr x = bitcast(word << 23, Scalar::F32);
  return select(equal(word, word.like(255)), x.like(kNan), select(equal(word, word.like(0)), x.like(0x1p-127), x));
}

Expr encode_exponent_only(Expr x) {
  const DTypeInfo& from = info_of(x);
  const Expr rounded = (bits(x) + (int64_t{1} << (from.mantissa_bits - 1))) >> from.mantissa_bits;
  const Expr code = binary(Kind::Min, rounded - (from.bias - 127), rounded.like(255));
  const Expr small = select(x < x.like(0x1.8p-127), code.like(0), code);
  return cast(select(x > x.like(0), small, code.like(255)), Scalar::I8);
}

}  // namespace

DType format_of(Scalar floating) {
  if (is_half(floating)) return floating == Scalar::F16 ? DType::F16 : DType::BF16;
  return floating == Scalar::F64 ? DType::F64 : DType::F32;
}

Expr expand_half_cast(Expr node) {
  if (is_half(node->type)) return bitcast(encode_bits(format_of(node->type), node[0]), node->type);
  // Expanding both casts of a round trip together lets their shifts cancel.
  const Expr half = is_half_cast(node[0]) ? expand_half_cast(node[0]) : node[0];
  return decode_bits(format_of(half->type), bits(half));
}

Expr sign_bit_of(Expr x) { return bits(x) & static_cast<int64_t>(~uint64_t{0} << (bits_of(x->type) - 1)); }

Expr with_sign_of(Expr magnitude, Expr x) { return bitcast(bits(magnitude) | sign_bit_of(x), x->type); }

Expr decode_bits(DType format, Expr code) {
  const Expr word = unsigned_cast(code, Scalar::I32);
  if (format == DType::BF16) return bitcast(word << 16, Scalar::F32);
  if (format == DType::F8E8M0FNU) return decode_exponent_only(word);

  const DTypeInfo& from = info(format);
  const int64_t sign = int64_t{1} << (from.bits - 1);
  const int64_t unit = int64_t{1} << from.mantissa_bits;
  const Expr magnitude = word & (sign - 1);
  const Expr aligned = magnitude << (23 - from.mantissa_bits);
  const Expr normal = bitcast(aligned + (int64_t{127 - from.bias} << 23), Scalar::F32);
  const Expr subnormal = cast(magnitude, Scalar::F32) * normal.like(std::ldexp(1, 1 - from.bias - from.mantissa_bits));
  Expr x = select(magnitude < word.like_bits(unit), subnormal, normal);
  if (from.specials == FloatSpecials::Ieee) {
    x = select(magnitude >= word.like_bits(sign - unit), bitcast(aligned | 0x7F800000, Scalar::F32), x);
  } else if (from.specials == FloatSpecials::NanAllOnes) {
    x = select(equal(magnitude, word.like_bits(sign - 1)), x.like(kNan), x);
  } else if (from.specials == FloatSpecials::NanNegativeZero) {
    x = select(equal(word, word.like_bits(sign)), x.like(kNan), x);
  }
  return bitcast(bits(x) | ((word & sign) << (32 - from.bits)), Scalar::F32);
}

Expr encode_bits(DType format, Expr x) {
  if (format == DType::F8E8M0FNU) return encode_exponent_only(x);
  const Expr word = bits(x);
  if (format == DType::BF16 && x->type == Scalar::F32) {
    return cast(select(is_nan(x), word | 0x400000, add_rounding(word, 16)) >> 16, Scalar::I16);
  }

  const DTypeInfo& from = info_of(x);
  const DTypeInfo& to = info(format);
  const int64_t sign_bit = int64_t{1} << (to.bits - 1);
  const int64_t unit = int64_t{1} << to.mantissa_bits;
  const int shift = from.mantissa_bits - to.mantissa_bits;
  const Expr size = unary(Kind::Abs, x);
  const Expr normal = (add_rounding(bits(size), shift) >> shift) - (from.bias - to.bias) * unit;
  // Adding a number whose last place is the format's smallest step leaves the rounded count of steps in the low bits.
  const Expr anchor = x.like(std::ldexp(1, 1 - to.bias + shift));
  const Expr subnormal = bits(size + anchor) - bits(anchor);
  const Expr magnitude = select(size < x.like(std::ldexp(1, 1 - to.bias)), subnormal, normal);
  const Expr sign = sign_bit_of(x) >> (from.bits - to.bits);
  auto capped = [&](int64_t top) { return binary(Kind::UMin, magnitude, word.like_bits(top)); };

  Expr code;
  if (to.specials == FloatSpecials::Ieee) {
    code = sign | select(is_nan(x), word.like_bits(sign_bit - unit / 2), capped(sign_bit - unit));
  } else if (to.specials == FloatSpecials::NanAllOnes) {
    code = sign | capped(sign_bit - 1);
  } else if (to.specials == FloatSpecials::None) {
    code = select(is_nan(x), word.like_bits(sign_bit), sign | capped(sign_bit - 1));
  } else {
    code = select(equal(magnitude, word.like(0)), magnitude, sign | capped(sign_bit));
  }
  return cast(code, integer_of(to.bits));
}

Expr reduce_precision(Expr x, DType source, int exponent_bits, int mantissa_bits) {
  const DTypeInfo& wide = info_of(x);
  Expr word = bits(x);
  if (mantissa_bits < info(source).mantissa_bits) {
    const int shift = wide.mantissa_bits - mantissa_bits;
    word = (add_rounding(word, shift) >> shift) << shift;
    if (info(source).bias < wide.bias) {
      // What is subnormal in the source is normal here, but must round to the steps that it has there.
      const Expr size = unary(Kind::Abs, x);
      const Expr anchor = x.like(std::ldexp(1, 1 - info(source).bias + shift));
      const Expr subnormal = size < x.like(std::ldexp(1, 1 - info(source).bias));
      word = select(subnormal, bits(with_sign_of((size + anchor) - anchor, x)), word);
    }
  }
  Expr rounded = bitcast(word, x->type);
  if (exponent_bits < info(source).exponent_bits) {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const Expr size = unary(Kind::Abs, rounded);
    const Expr kept = select(size < x.like(std::ldexp(1, 1 - bias)), x.like(0), size);
    rounded = with_sign_of(select(size >= x.like(std::ldexp(1, bias + 1)), x.like(kInfinity), kept), x);
  }
  return select(is_nan(x), x, rounded);
}

}  // namespace canter::kernel
