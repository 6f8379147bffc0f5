// The words, numbers and punctuation of MLIR text.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "compiler/graph/ir/graph.h"

namespace canter::text {

// Every method skips blanks and comments first. Copying a scanner saves its place.
class Scanner {
 public:
  explicit Scanner(std::string_view text, size_t offset = 0) : text_(text), offset_(offset) {}

  std::string_view text() const { return text_; }
  size_t offset() const { return offset_; }

  char peek();  // The next character, or NUL at the end.
  bool done() { return peek() == '\0' && offset_ == text_.size(); }
  bool looking_at(std::string_view punctuation);
  bool accept(std::string_view punctuation);
  void expect(std::string_view punctuation);

  // A bare identifier, or nothing if none is next.
  std::string_view peek_word();
  std::string_view word();
  bool accept_word(std::string_view wanted);
  void expect_word(std::string_view wanted);

  // What follows `sigil` in a name such as %0, ^bb1 or #loc.
  std::string_view name(char sigil);
  std::string symbol();           // @name or @"name".
  std::string string();           // With its escapes decoded.
  std::string_view raw_string();  // As written between the quotes.
  std::string_view number();      // An integer or a float, as written.
  int64_t integer();
  int64_t decimal();  // Digits alone, so that "0x4" stops after the 0.
  double real();

  // Calls `item` for each member of a list with commas, up to and including `close`.
  void list(std::string_view close, const std::function<void()>& item);
  Ints integer_list();  // [1, 2, 3]
  // Skips a bracket of any kind and all that it encloses.
  void skip_brackets();
  // The same, and returns it as it is written.
  std::string bracketed();

  // Throws "expected WHAT, found ...".
  [[noreturn]] void expected(std::string_view what);

 private:
  std::string_view take_while(bool (*belongs)(char));

  std::string_view text_;
  size_t offset_;
};

// The value of a decimal float, or of an integer with its sign as two's complement.
double to_real(std::string_view number);
uint64_t to_integer_bits(std::string_view number);

}  // namespace canter::text
