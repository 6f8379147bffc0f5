// The primitive encodings of MLIR bytecode.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "support/error.h"

namespace canter::bytecode {

// Reads from the front of a range of bytes, and never past its end.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(std::string_view data) : data_(data) {}

  bool done() const { return data_.empty(); }
  std::string_view rest() const { return data_; }

  std::string_view bytes(uint64_t size) {
    if (size > data_.size()) cut_short();
    const std::string_view result = data_.substr(0, size);
    data_.remove_prefix(size);
    return result;
  }

  uint8_t byte() { return bytes(1)[0]; }

  // The first byte's trailing zeros count the bytes that follow it.
  uint64_t varint() {
    const uint8_t first = byte();
    if ((first & 1) != 0) return first >> 1;
    const int more = std::countr_zero(first);
    uint64_t high = 0;
    for (int i = 0; i < more; ++i) high |= uint64_t{byte()} << (8 * i);
    return more == 8 ? high : high << (7 - more) | first >> (more + 1);
  }

  int64_t signed_varint() {
    const uint64_t zigzag = varint();
    return static_cast<int64_t>((zigzag >> 1) ^ (0 - (zigzag & 1)));
  }

  struct Flagged {
    uint64_t value;
    bool flag;
  };
  // A varint whose low bit is a flag.
  Flagged flagged() {
    const uint64_t both = varint();
    return {both >> 1, (both & 1) != 0};
  }

  // The length of a list whose items take at least a byte each.
  uint64_t count() {
    const uint64_t size = varint();
    if (size > data_.size()) cut_short();
    return size;
  }

  std::string_view blob() { return bytes(varint()); }

  // The bytes up to a NUL, which is skipped.
  std::string_view terminated() {
    const std::string_view text = bytes(data_.find('\0'));
    byte();
    return text;
  }

 private:
  [[noreturn]] static void cut_short() { fail(ErrorKind::Invalid, "the bytecode is cut short or damaged"); }

  std::string_view data_;
};

// Item `index` of one of the file's tables.
template <typename Table>
auto& lookup(Table& table, uint64_t index, const char* what) {
  if (index >= table.size()) {
    fail(ErrorKind::Invalid, "the bytecode is damaged: it refers to {} {} of {}", what, index, table.size());
  }
  return table[index];
}

}  // namespace canter::bytecode
