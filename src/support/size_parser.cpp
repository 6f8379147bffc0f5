// Size::parse(), by recursive descent. The operators bind as they do in Python.
#include <algorithm>
#include <charconv>

#include "support/error.h"
#include "support/size.h"

namespace canter {
namespace {

constexpr int kDeepest = 200;

class Parser {
 public:
  Parser(std::string_view text, const Symbols& symbols) : whole_(text), rest_(text), symbols_(symbols) {}

  Size read() {
    Size size = sum();
    if (skip_spaces(); !rest_.empty()) refuse("an operator");
    return size;
  }

 private:
  [[noreturn]] void refuse(std::string_view wanted) const {
    fail(ErrorKind::Invalid, "the size '{}' needs {} at character {}", whole_, wanted,
         whole_.size() - rest_.size() + 1);
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(' '))); }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  Size sum_before(std::string_view ending) {
    Size size = sum();
    if (!take(ending)) refuse(fmt::format("'{}'", ending));
    return size;
  }

  Size sum() {
    Size size = term();
    while (true) {
      if (take("+")) {
        size = size + term();
      } else if (take("-")) {
        size = size - term();
      } else {
        return size;
      }
    }
  }

  Size term() {
    Size size = factor();
    while (true) {
      if (take("*")) {
        size = size * factor();
      } else if (take("//")) {
        size = floor_div(size, factor());
      } else if (take("%")) {
        size = floor_mod(size, factor());
      } else {
        return size;
      }
    }
  }

  Size factor() {
    if (++depth_ > kDeepest) fail(ErrorKind::Exhausted, "the formula for a size nests too deeply");
    Size size = take("-") ? -factor() : take("(") ? sum_before(")") : word();
    --depth_;
    return size;
  }

  Size word() {
    const auto ends = [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; };
    const std::string_view text = rest_.substr(0, std::ranges::find_if(rest_, ends) - rest_.begin());
    if (text.empty()) refuse("a number or a name");
    rest_.remove_prefix(text.size());
    int64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error == std::errc() && end == text.data() + text.size()) return number;
    if ((text == "min" || text == "max") && take("(")) {
      const Size a = sum_before(",");
      const Size b = sum_before(")");
      return text == "min" ? min(a, b) : max(a, b);
    }
    const auto found = std::ranges::find(symbols_, text, &Symbol::name);
    if (found == symbols_.end()) fail(ErrorKind::Invalid, "the size '{0}' has no range, such as [{0}=1..512]", text);
    return Size::symbol(symbols_, found - symbols_.begin());
  }

  std::string_view whole_, rest_;
  const Symbols& symbols_;
  int depth_ = 0;
};

}  // namespace

Size Size::parse(std::string_view text, const Symbols& symbols) { return Parser(text, symbols).read(); }

}  // namespace canter
