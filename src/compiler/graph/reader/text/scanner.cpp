#include "compiler/graph/reader/text/scanner.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace canter::text {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_hex_digit(char c) { return is_digit(c) || (c >= 'a' && c <= 'f') || (c >= 'A' && c <= 'F'); }
bool is_in_word(char c) { return is_letter(c) || is_digit(c) || c == '.' || c == '$'; }
bool is_in_name(char c) { return is_in_word(c) || c == '-'; }

}  // namespace

char Scanner::peek() {
  while (offset_ < text_.size()) {
    const char c = text_[offset_];
    if (c == ' ' || c == '\n' || c == '\t' || c == '\r') {
      ++offset_;
    } else if (c == '/' && text_.substr(offset_).starts_with("//")) {
      offset_ = std::min(text_.find_first_of("\r\n", offset_), text_.size());
    } else {
      return c;
    }
  }
  return '\0';
}

bool Scanner::looking_at(std::string_view punctuation) {
  return peek() == punctuation[0] && text_.substr(offset_).starts_with(punctuation);
}

bool Scanner::accept(std::string_view punctuation) {
  if (!looking_at(punctuation)) return false;
  offset_ += punctuation.size();
  return true;
}

void Scanner::expect(std::string_view punctuation) {
  if (!accept(punctuation)) expected(fmt::format("'{}'", punctuation));
}

std::string_view Scanner::take_while(bool (*belongs)(char)) {
  const size_t start = offset_;
  while (offset_ < text_.size() && belongs(text_[offset_])) ++offset_;
  return text_.substr(start, offset_ - start);
}

std::string_view Scanner::peek_word() { return is_letter(peek()) ? Scanner(*this).take_while(is_in_word) : ""; }

std::string_view Scanner::word() {
  if (!is_letter(peek())) expected("a name");
  return take_while(is_in_word);
}

bool Scanner::accept_word(std::string_view wanted) {
  return looking_at(wanted) && peek_word() == wanted && accept(wanted);
}

void Scanner::expect_word(std::string_view wanted) {
  if (!accept_word(wanted)) expected(fmt::format("'{}'", wanted));
}

std::string_view Scanner::name(char sigil) {
  expect({&sigil, 1});
  const std::string_view result = take_while(is_in_name);
  if (result.empty()) expected("a name");
  return result;
}

std::string Scanner::symbol() {
  if (!looking_at("@\"")) return std::string(name('@'));
  expect("@");
  return string();
}

std::string_view Scanner::raw_string() {
  expect("\"");
  size_t end = offset_;
  while (end < text_.size() && text_[end] != '"' && text_[end] != '\n') end += text_[end] == '\\' ? 2 : 1;
  if (end >= text_.size() || text_[end] != '"') fail(ErrorKind::Invalid, "a string is cut short");
  const std::string_view contents = text_.substr(offset_, end - offset_);
  offset_ = end + 1;
  return contents;
}

std::string Scanner::string() {
  const std::string_view raw = raw_string();
  std::string result;
  for (size_t i = 0; i < raw.size(); ++i) {
    if (raw[i] != '\\') {
      result += raw[i];
    } else if (const char c = raw[++i]; is_hex_digit(c) && i + 1 < raw.size() && is_hex_digit(raw[i + 1])) {
      result += static_cast<char>(to_integer_bits("0x" + std::string(raw.substr(i++, 2))));
    } else {
      result += c == 'n' ? '\n' : c == 't' ? '\t' : c;
    }
  }
  return result;
}

std::string_view Scanner::number() {
  peek();
  const size_t start = offset_;
  const auto take = [&](std::string_view characters) {
    const bool found = offset_ < text_.size() && characters.find(text_[offset_]) != std::string_view::npos;
    offset_ += found ? 1 : 0;
    return found;
  };
  take("-");
  if (text_.substr(offset_).starts_with("0x")) {
    offset_ += 2;
    if (take_while(is_hex_digit).empty()) expected("hexadecimal digits");
  } else {
    if (take_while(is_digit).empty()) expected("a number");
    if (take(".")) take_while(is_digit);
    if (take("eE")) {
      take("+-");
      take_while(is_digit);
    }
  }
  return text_.substr(start, offset_ - start);
}

int64_t Scanner::integer() { return static_cast<int64_t>(to_integer_bits(number())); }

int64_t Scanner::decimal() {
  if (!is_digit(peek())) expected("a size");
  return static_cast<int64_t>(std::min<uint64_t>(to_integer_bits(take_while(is_digit)), INT64_MAX));
}

double Scanner::real() { return to_real(number()); }

void Scanner::list(std::string_view close, const std::function<void()>& item) {
  while (!accept(close)) {
    item();
    if (!accept(",") && !looking_at(close)) expected(fmt::format("',' or '{}'", close));
  }
}

Ints Scanner::integer_list() {
  Ints values;
  expect("[");
  list("]", [&] { values.push_back(accept_word("true") ? 1 : accept_word("false") ? 0 : integer()); });
  return values;
}

std::string Scanner::bracketed() {
  peek();
  const size_t start = offset_;
  skip_brackets();
  return std::string(text_.substr(start, offset_ - start));
}

void Scanner::skip_brackets() {
  constexpr std::string_view kOpening = "<([{";
  constexpr std::string_view kClosing = ">)]}";
  if (kOpening.find(peek()) == std::string_view::npos) expected("a bracket");
  int64_t depth = 0;
  do {
    const char c = peek();
    if (done()) expected("a closing bracket");
    if (c == '"') {
      raw_string();
    } else if (!accept("->")) {
      ++offset_;
      depth += kOpening.find(c) != std::string_view::npos ? 1 : kClosing.find(c) != std::string_view::npos ? -1 : 0;
    }
  } while (depth > 0);
}

void Scanner::expected(std::string_view what) {
  if (done()) fail(ErrorKind::Invalid, "the program is cut short: expected {}", what);
  const auto next = static_cast<unsigned char>(peek());
  if (next < ' ' || next > '~') fail(ErrorKind::Invalid, "expected {}, found the byte 0x{:02X}", what, next);
  const size_t length = std::clamp<size_t>(Scanner(*this).take_while(is_in_word).size(), 1, 40);
  fail(ErrorKind::Invalid, "expected {}, found '{}'", what, text_.substr(offset_, length));
}

double to_real(std::string_view number) {
  double value = 0;
  const auto [stop, error] = std::from_chars(number.data(), number.data() + number.size(), value);
  if (stop != number.data() + number.size())
    fail(ErrorKind::Invalid, "{} is not a decimal number", number.substr(0, 40));
  if (error != std::errc::result_out_of_range) return value;
  const bool tiny = number.find('-', 1) != std::string_view::npos;
  return std::copysign(tiny ? 0 : HUGE_VAL, number[0] == '-' ? -1 : 1);
}

uint64_t to_integer_bits(std::string_view number) {
  const bool negative = number.starts_with('-');
  const bool hex = number.substr(negative ? 1 : 0).starts_with("0x");
  const char* end = number.data() + number.size();
  uint64_t magnitude = 0;
  const auto [stop, error] =
      std::from_chars(number.data() + (negative ? 1 : 0) + (hex ? 2 : 0), end, magnitude, hex ? 16 : 10);
  if (stop != end || error != std::errc() || (negative && magnitude > uint64_t{1} << 63)) {
    fail(ErrorKind::Invalid, "{} is not an integer of 64 bits", number.substr(0, 40));
  }
  return negative ? 0 - magnitude : magnitude;
}

}  // namespace canter::text
