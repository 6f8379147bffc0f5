#include "compiler/graph/ir/literal.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/error.h"

namespace canter {
namespace {

int64_t sign_extend(uint64_t bits, int width) { return static_cast<int64_t>(bits << (64 - width)) >> (64 - width); }

// Saturates at 64 bits, so that infinities stand for the extremes of the widest types.
uint64_t integer_bits(DType dtype, double value) {
  if (dtype == DType::Bool) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  if (dtype == DType::U64 && value >= 0) return value >= 0x1p64 ? UINT64_MAX : static_cast<uint64_t>(value);
  if (value >= 0x1p63) return INT64_MAX;
  return static_cast<uint64_t>(static_cast<int64_t>(std::max(value, -0x1p63)));
}

std::string float_to_string(DType dtype, double value) {
  if (dtype == DType::F64) return fmt::format("{}", value);
  return fmt::format("{}", static_cast<float>(value));
}

const std::byte* element_address(const Literal& literal, int64_t index) {
  return literal.bytes().data() + (literal.is_splat() ? 0 : index * byte_width(literal.type().dtype));
}

}  // namespace

void append_element(std::vector<std::byte>& bytes, DType dtype, uint64_t bits) {
  const int width = bit_width(dtype);
  if (width < 8) bits = is_signed(dtype) ? sign_extend(bits, width) : bits & ((1U << width) - 1);
  for (int shift = 0; shift < width; shift += 8)
    bytes.push_back(static_cast<std::byte>(shift < 64 ? bits >> shift : 0));
}

Literal::Literal(Type type, std::vector<std::byte> bytes)
    : type_(std::move(type)), bytes_(std::make_shared<const std::vector<std::byte>>(std::move(bytes))) {
  expect(is_splat() || std::ssize(*bytes_) == type_.bytes(), "a literal has one element or all of them");
}

Literal Literal::splat(Type type, double value) {
  const DType part = part_type(type.dtype);
  const uint64_t bits = is_float(part) ? encode_float(part, value) : integer_bits(part, value);
  return splat_bits(std::move(type), bits);
}

Literal Literal::splat_bits(Type type, uint64_t bits) {
  std::vector<std::byte> bytes;
  bytes.reserve(byte_width(type.dtype));
  append_element(bytes, type.dtype, bits);
  return {std::move(type), std::move(bytes)};
}

Literal Literal::from_integers(Type type, const Ints& values) {
  std::vector<std::byte> bytes;
  bytes.reserve(values.size() * byte_width(type.dtype));
  for (int64_t value : values) append_element(bytes, type.dtype, value);
  return {std::move(type), std::move(bytes)};
}

Literal Literal::with_type(Type type) const {
  Literal result;
  result.type_ = std::move(type);
  result.bytes_ = bytes_;
  expect(result.is_splat() || std::ssize(*bytes_) == result.type_.bytes(), "a literal keeps its size");
  return result;
}

Literal Literal::dense() const {
  if (std::ssize(*bytes_) == type_.bytes()) return *this;
  std::vector<std::byte> bytes(type_.bytes());
  for (auto next = bytes.begin(); next != bytes.end();) next = std::ranges::copy(*bytes_, next).out;
  return {type_, std::move(bytes)};
}

bool Literal::is_splat() const { return std::ssize(*bytes_) == byte_width(type_.dtype); }

uint64_t Literal::bits(int64_t index) const {
  uint64_t result = 0;
  std::memcpy(&result, element_address(*this, index), std::min(byte_width(type_.dtype), 8));
  return result;
}

int64_t Literal::integer(int64_t index) const {
  if (is_float(type_.dtype)) return static_cast<int64_t>(integer_bits(DType::I64, real(index)));
  return is_signed(type_.dtype) ? sign_extend(bits(index), bit_width(type_.dtype)) : static_cast<int64_t>(bits(index));
}

double Literal::real(int64_t index) const {
  if (is_float(type_.dtype)) return decode_float(type_.dtype, bits(index));
  return is_signed(type_.dtype) ? static_cast<double>(integer(index)) : static_cast<double>(bits(index));
}

Ints Literal::integers() const {
  Ints values(type_.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = integer(i);
  return values;
}

bool Literal::operator==(const Literal& other) const {
  if (type_ != other.type_) return false;
  if (bytes_ == other.bytes_) return true;
  if (!bytes_ || !other.bytes_) return false;
  if (type_.size() == 0) return true;
  if (bytes_->size() == other.bytes_->size()) {
    return std::memcmp(bytes_->data(), other.bytes_->data(), bytes_->size()) == 0;
  }
  for (int64_t i = 0, size = type_.size(); i < size; ++i) {
    if (std::memcmp(element_address(*this, i), element_address(other, i), byte_width(type_.dtype)) != 0) return false;
  }
  return true;
}

std::string element_to_string(const Literal& literal, int64_t index) {
  const DType dtype = literal.type().dtype;
  if (dtype == DType::Bool) return literal.bits(index) != 0 ? "true" : "false";
  if (is_signed(dtype)) return fmt::format("{}", literal.integer(index));
  if (is_unsigned(dtype)) return fmt::format("{}", literal.bits(index));
  if (is_float(dtype)) return float_to_string(dtype, literal.real(index));
  const std::byte* start = element_address(literal, index);
  const Literal parts(Type(part_type(dtype), {2}), {start, start + byte_width(dtype)});
  return fmt::format("({}, {})", element_to_string(parts, 0), element_to_string(parts, 1));
}

}  // namespace canter
