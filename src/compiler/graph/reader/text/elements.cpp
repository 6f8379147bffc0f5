// The elements of constants.
#include <array>
#include <cmath>

#include "compiler/graph/reader/common.h"
#include "compiler/graph/reader/text/syntax.h"

namespace canter::text {
namespace {

void append_rows(Scanner& scanner, const Type& type, int64_t dimension, std::vector<std::byte>& bytes) {
  if (dimension == type.rank()) {
    append_number(scanner, type.dtype, bytes);
    return;
  }
  int64_t count = 0;
  scanner.expect("[");
  scanner.list("]", [&] {
    append_rows(scanner, type, dimension + 1, bytes);
    ++count;
  });
  if (count != type.shape[dimension]) {
    fail(ErrorKind::Invalid, "dimension {} of a {} has {} elements here", dimension, to_string(type), count);
  }
}

}  // namespace

uint64_t element_bits(Scanner& scanner, DType dtype) {
  if (dtype == DType::Bool && scanner.accept_word("true")) return 1;
  if (dtype == DType::Bool && scanner.accept_word("false")) return 0;
  if (is_float(dtype)) {  // As `canter run` prints them.
    if (scanner.accept_word("nan")) return encode_float(dtype, NAN);
    if (scanner.accept_word("inf")) return encode_float(dtype, HUGE_VAL);
    if (scanner.accept("-inf")) return encode_float(dtype, -HUGE_VAL);
  }
  const std::string_view number = scanner.number();
  if (is_float(dtype) && !number.starts_with("0x")) return encode_float(dtype, to_real(number));
  // Signless integers may be written either way, so 255 and -1 are the same i8.
  const uint64_t bits = to_integer_bits(number);
  const int width = bit_width(dtype);
  const bool fits = number[0] == '-' ? bits == 0 || (!is_unsigned(dtype) && (width >= 64 || ~bits >> (width - 1) == 0))
                                     : width >= 64 || bits >> width == 0;
  if (!fits) fail(ErrorKind::Invalid, "{} does not fit {}", number, info(dtype).name);
  return bits;
}

void append_number(Scanner& scanner, DType dtype, std::vector<std::byte>& bytes) {
  if (!is_complex(dtype)) {
    append_element(bytes, dtype, element_bits(scanner, dtype));
    return;
  }
  for (const char* before : {"(", ","}) {
    scanner.expect(before);
    append_number(scanner, part_type(dtype), bytes);
  }
  scanner.expect(")");
}

Literal dense_elements(Scanner& scanner, const Type& type) {
  if (type.dtype == DType::Token || type.is_buffer || !type.is_static())
    return literal_from_raw(type, "");  // Which refuses it.
  if (scanner.peek() == '"') return literal_from_raw(type, decode_hex(scanner.raw_string()));
  std::vector<std::byte> bytes;
  if (scanner.peek() == '[') {
    append_rows(scanner, type, 0, bytes);
  } else if (scanner.peek() != '>' || type.size() > 0) {
    append_number(scanner, type.dtype, bytes);
  }
  return {type, std::move(bytes)};
}

std::string decode_hex(std::string_view digits) {
  static constexpr std::array<uint8_t, 256> kValues = [] {
    std::array<uint8_t, 256> values = {};
    values.fill(0xFF);
    for (uint8_t i = 0; i < 16; ++i) values["0123456789abcdef"[i]] = values["0123456789ABCDEF"[i]] = i;
    return values;
  }();
  std::string bytes(digits.size() < 2 ? 0 : digits.size() / 2 - 1, '\0');
  unsigned all = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const unsigned high = kValues[static_cast<uint8_t>(digits[2 * i + 2])];
    const unsigned low = kValues[static_cast<uint8_t>(digits[2 * i + 3])];
    all |= high | low;
    bytes[i] = static_cast<char>(high << 4 | low);
  }
  if (!digits.starts_with("0x") || digits.size() % 2 != 0 || all > 15) {
    fail(ErrorKind::Invalid, "a constant's string must be 0x and pairs of hexadecimal digits");
  }
  return bytes;
}

}  // namespace canter::text
