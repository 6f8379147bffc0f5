#include "testing/interpreter/arithmetic.h"

#include <spirv/unified1/GLSL.std.450.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "support/error.h"

namespace canter::interpreter {
namespace {

// A double holds every result of f32's basic operations closely enough that rounding it again gives the right one.
class Reals {
 public:
  explicit Reals(const Device& device) : device_(device) {}

  double read(uint64_t x, int bits) const {
    if (bits == 16) return decode_float(DType::F16, x);
    return bits == 64 ? std::bit_cast<double>(x) : flushed(std::bit_cast<float>(static_cast<uint32_t>(x)));
  }

  uint64_t write(double x, int bits) const {
    if (bits == 16) return encode_float(DType::F16, x);
    return bits == 64 ? std::bit_cast<uint64_t>(x) : std::bit_cast<uint32_t>(flushed(static_cast<float>(x)));
  }

  double divide(double a, double b, int bits) const {
    return device_.divides_by_reciprocal ? a * read(write(1 / b, bits), bits) : a / b;
  }

  double root(double x, int bits) const {
    const bool is_rough = device_.divides_by_reciprocal && std::isnormal(x);
    return is_rough ? x * read(write(1 / std::sqrt(x), bits), bits) : std::sqrt(x);
  }

 private:
  float flushed(float x) const {
    return device_.flushes_subnormals && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
  }

  const Device& device_;
};

uint64_t extended(const Operation& operation, uint64_t a, uint64_t b, uint64_t c, const Reals& reals) {
  const int bits = operation.to_bits;
  const auto real = [&](double (*function)(double)) { return reals.write(function(reals.read(a, bits)), bits); };
  switch (operation.op) {
    case GLSLstd450FAbs: return real(std::fabs);
    case GLSLstd450Floor: return real(std::floor);
    case GLSLstd450Ceil: return real(std::ceil);
    case GLSLstd450Trunc: return real(std::trunc);
    case GLSLstd450RoundEven: return real(std::nearbyint);
    case GLSLstd450Exp2: return real(std::exp2);
    case GLSLstd450FMin: return reals.write(std::fmin(reals.read(a, bits), reals.read(b, bits)), bits);
    case GLSLstd450FMax: return reals.write(std::fmax(reals.read(a, bits), reals.read(b, bits)), bits);
    case GLSLstd450Sqrt: return reals.write(reals.root(reals.read(a, bits), bits), bits);
    case GLSLstd450Fma: {
      const double x = reals.read(a, bits);
      const double y = reals.read(b, bits);
      const double z = reals.read(c, bits);
      if (bits == 64) return reals.write(std::fma(x, y, z), bits);
      return reals.write(std::fmaf(static_cast<float>(x), static_cast<float>(y), static_cast<float>(z)), bits);
    }
    case GLSLstd450SAbs: return with_sign(a, bits) < 0 ? -a : a;
    case GLSLstd450SMin: return std::min(with_sign(a, bits), with_sign(b, bits));
    case GLSLstd450SMax: return std::max(with_sign(a, bits), with_sign(b, bits));
    case GLSLstd450UMin: return std::min(a, b);
    case GLSLstd450UMax: return std::max(a, b);
    case GLSLstd450FindUMsb: return std::bit_width(a) - 1;
    default: fail(ErrorKind::Unsupported, "the interpreter lacks GLSL's instruction {}", operation.op);
  }
}

uint64_t dot_of_bytes(uint64_t a, uint64_t b, bool is_b_signed) {
  int64_t sum = 0;
  for (int shift = 0; shift < 32; shift += 8)
    sum += with_sign(a >> shift, 8) * (is_b_signed ? with_sign(b >> shift, 8) : static_cast<uint8_t>(b >> shift));
  return sum;
}

// What SPIR-V leaves undefined gives some value.
std::optional<uint64_t> on_integers(const Operation& operation, uint64_t a, uint64_t b, const Reals& reals) {
  const int64_t x = with_sign(a, operation.from_bits);
  const int64_t y = with_sign(b, operation.from_bits);
  const uint64_t count = b % operation.from_bits;
  const auto rounded = [&](auto whole) {
    return reals.write(operation.to_bits == 32 ? static_cast<float>(whole) : static_cast<double>(whole),
                       operation.to_bits);
  };
  switch (operation.op) {
    case spv::OpIAdd: return a + b;
    case spv::OpISub: return a - b;
    case spv::OpIMul: return a * b;
    case spv::OpSNegate: return -a;
    case spv::OpUDiv: return b == 0 ? a : a / b;
    case spv::OpUMod: return b == 0 ? a : a % b;
    case spv::OpSDiv: return y == 0 || y == -1 ? -a : x / y;
    case spv::OpLogicalAnd:
    case spv::OpBitwiseAnd: return a & b;
    case spv::OpLogicalOr:
    case spv::OpBitwiseOr: return a | b;
    case spv::OpBitwiseXor: return a ^ b;
    case spv::OpLogicalNot: return a ^ 1U;
    case spv::OpShiftLeftLogical: return a << count;
    case spv::OpShiftRightLogical: return a >> count;
    case spv::OpShiftRightArithmetic: return x >> count;
    case spv::OpBitCount: return std::popcount(a);
    case spv::OpLogicalEqual:
    case spv::OpIEqual: return a == b;
    case spv::OpLogicalNotEqual:
    case spv::OpINotEqual: return a != b;
    case spv::OpULessThan: return a < b;
    case spv::OpULessThanEqual: return a <= b;
    case spv::OpSLessThan: return x < y;
    case spv::OpSLessThanEqual: return x <= y;
    case spv::OpConvertUToPtr:
    case spv::OpUConvert: return a;
    case spv::OpSConvert: return x;
    case spv::OpConvertSToF: return rounded(x);
    case spv::OpConvertUToF: return rounded(a);
    case spv::OpSDot: return dot_of_bytes(a, b, true);
    case spv::OpSUDot: return dot_of_bytes(a, b, false);
    default: return std::nullopt;
  }
}

uint64_t on_reals(const Operation& operation, uint64_t a, uint64_t b, const Reals& reals) {
  const int bits = operation.to_bits;
  const double x = reals.read(a, operation.from_bits);
  const double y = reals.read(b, operation.from_bits);
  switch (operation.op) {
    case spv::OpFAdd: return reals.write(x + y, bits);
    case spv::OpFSub: return reals.write(x - y, bits);
    case spv::OpFMul: return reals.write(x * y, bits);
    case spv::OpFDiv: return reals.write(reals.divide(x, y, bits), bits);
    case spv::OpFNegate: return reals.write(-x, bits);
    case spv::OpFConvert: return reals.write(x, bits);
    case spv::OpConvertFToS: return std::fabs(x) <= 0x1p63 && x != 0x1p63 ? static_cast<int64_t>(x) : 0;
    case spv::OpConvertFToU: return x > -1 && x < 0x1p64 ? static_cast<uint64_t>(x) : 0;
    case spv::OpIsNan: return std::isnan(x) ? 1 : 0;
    case spv::OpFOrdEqual: return x == y ? 1 : 0;
    case spv::OpFUnordNotEqual: return x != y ? 1 : 0;
    case spv::OpFOrdLessThan: return x < y ? 1 : 0;
    case spv::OpFOrdLessThanEqual: return x <= y ? 1 : 0;
    default: fail(ErrorKind::Unsupported, "the interpreter lacks SPIR-V's instruction {}", operation.op);
  }
}

}  // namespace

uint64_t compute(const Operation& operation, uint64_t a, uint64_t b, uint64_t c, const Device& device) {
  const Reals reals(device);
  const uint64_t mask = ~uint64_t{0} >> (64 - operation.to_bits);
  if (operation.is_extended) return extended(operation, a, b, c, reals) & mask;
  const std::optional<uint64_t> whole = on_integers(operation, a, b, reals);
  return (whole ? *whole : on_reals(operation, a, b, reals)) & mask;
}

}  // namespace canter::interpreter
