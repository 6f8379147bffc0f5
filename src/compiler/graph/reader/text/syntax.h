// Types, attributes and locations in MLIR text.
#pragma once

#include <optional>
#include <unordered_map>

#include "compiler/graph/reader/text/scanner.h"

namespace canter::text {

// A scanner that also reads everything that is not an op.
class Syntax : public Scanner {
 public:
  using Scanner::Scanner;

  // Reads "#name = attribute", "!name = type" or the file's resources, if one of them is next.
  bool accept_definition();

  Type type();
  // "(a, b)", or one type without parentheses.
  std::vector<Type> type_list();

  // A sharding or a mesh is its text. An attribute that means nothing to us is empty.
  Attribute attribute();
  // Adds the entries of "{name = value, ...}".
  void dictionary(Attributes& into);
  // Adds the fields of "<name = value, ...>".
  void fields(Attributes& into);
  // Adds the dimension numbers that "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]" stands for.
  void convolution_dimensions(Attributes& into);

  // Skips "loc(...)" if it is next, and returns where its contents start.
  std::optional<size_t> skip_location();
  // The innermost frame and the outermost name of such contents. The whole file must have been read.
  SourceLocation location_at(size_t start) const;

 protected:
  Type element_type();

  int depth_ = 0;

 private:
  Type shaped_type();
  void read_encoding(Type& type);
  Type quantized();
  Attribute number_attribute();
  Attribute array_attribute();
  Attribute dialect_attribute();
  Literal dense();
  Literal dense_resource();
  Attribute alias(std::string_view name);
  void read_resources();

  std::unordered_map<std::string_view, size_t> aliases_;  // Where each one's definition starts.
  std::unordered_map<std::string_view, Type> type_aliases_;
  std::unordered_map<std::string, std::string_view> resources_;
  int64_t expanded_bytes_ = 0;
};

// The bits of a number of type `dtype`.
uint64_t element_bits(Scanner& scanner, DType dtype);
// Appends one element to a literal's bytes. A complex one is written "(re, im)".
void append_number(Scanner& scanner, DType dtype, std::vector<std::byte>& bytes);
// The contents of "dense<...>", which the scanner is at.
Literal dense_elements(Scanner& scanner, const Type& type);
// The bytes that "0x..." spells.
std::string decode_hex(std::string_view digits);

}  // namespace canter::text
