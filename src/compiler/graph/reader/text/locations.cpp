#include "compiler/graph/ir/limits.h"
#include "compiler/graph/reader/text/syntax.h"

namespace canter::text {

std::optional<size_t> Syntax::skip_location() {
  if (!accept_word("loc")) return std::nullopt;
  if (peek() != '(') expected("'('");
  const size_t start = offset() + 1;
  skip_brackets();
  return start;
}

SourceLocation Syntax::location_at(size_t start) const {
  SourceLocation place;
  Scanner scanner(text(), start);
  // What we want is always the first thing inside a call site, a fusion or a name.
  for (int step = 0; step < kMaxDepth; ++step) {
    if (scanner.peek() == '#') {
      const auto found = aliases_.find(scanner.name('#'));
      if (found == aliases_.end()) break;
      scanner = Scanner(text(), found->second);
    } else if (scanner.accept_word("fused")) {
      if (scanner.peek() == '<') scanner.skip_brackets();
    } else if (scanner.peek() == '"') {
      std::string name = scanner.string();
      if (scanner.accept(":")) {
        place.file = std::move(name);
        place.line = static_cast<int>(scanner.decimal());
        if (scanner.accept(":")) place.column = static_cast<int>(scanner.decimal());
        break;
      }
      if (place.name.empty() || place.name.ends_with(':')) place.name = std::move(name);
      if (scanner.peek() != '(') break;
    } else if (!scanner.accept_word("callsite") && !scanner.accept("(") && !scanner.accept("[")) {
      break;
    }
  }
  return place;
}

}  // namespace canter::text
