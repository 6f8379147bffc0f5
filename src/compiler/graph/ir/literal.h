// A tensor's value on the host.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "compiler/graph/ir/type.h"

namespace canter {

// Elements are row-major and take byte_width() each. A bool is 0 or 1; i2 and i4 are sign-extended to a byte and
// the other narrow types zero-extended. A splat stores one element. Copies share their bytes.
class Literal {
 public:
  Literal() = default;
  Literal(Type type, std::vector<std::byte> bytes);  // One element's bytes make a splat.
  static Literal splat(Type type, double value);
  static Literal splat_bits(Type type, uint64_t bits);

  // From one integer for each element, cut to the type's width.
  static Literal from_integers(Type type, const Ints& values);

  // The same bytes as another type: one of as many bytes, or of any shape for a splat.
  Literal with_type(Type type) const;

  // The same value with every element stored.
  Literal dense() const;

  const Type& type() const { return type_; }
  bool is_splat() const;  // True for any one-element literal too.
  std::span<const std::byte> bytes() const { return *bytes_; }
  const std::shared_ptr<const std::vector<std::byte>>& storage() const { return bytes_; }

  // Element `index` of a literal that is not complex.
  uint64_t bits(int64_t index) const;
  int64_t integer(int64_t index) const;
  double real(int64_t index) const;
  Ints integers() const;  // Every element.

  bool operator==(const Literal& other) const;  // By type and bits.

 private:
  Type type_;
  std::shared_ptr<const std::vector<std::byte>> bytes_;
};

// Appends one element to a literal's bytes, given the low bit_width() bits of its encoding.
void append_element(std::vector<std::byte>& bytes, DType dtype, uint64_t bits);

// Element `index` in decimal, with just enough digits to read back the same.
std::string element_to_string(const Literal& literal, int64_t index);

}  // namespace canter
