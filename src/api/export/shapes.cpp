#include "api/export/shapes.h"

#include <algorithm>
#include <regex>
#include <set>

#include "compiler/graph/reader/reader.h"

namespace canter::bundler {
namespace {

constexpr int64_t kFirstBound = 16;  // Below this, only a length of 1 is worth a schedule of its own.
constexpr size_t kMostBuckets = 24;
constexpr size_t kLongestSize = 1000;  // Characters.

// Returns the formula of what stands in one pair of brackets, and notes the range that it may declare.
std::string read_size(const std::string& text, Symbols& symbols) {
  static const std::regex kDeclaration(R"((?:([A-Za-z_]\w*)=)?(\d{1,10})\.\.(\d{1,10}))");
  if (text.size() > kLongestSize) fail(ErrorKind::Exhausted, "a size has over {} characters", kLongestSize);
  std::smatch parts;
  if (!std::regex_match(text, parts, kDeclaration)) return text.empty() ? " " : text;
  const Symbol symbol = {parts[1].matched ? parts[1].str() : fmt::format("size{}", symbols.size()),
                         {std::stoll(parts[2]), std::stoll(parts[3])}};
  if (symbol.range.least > symbol.range.most || symbol.range.most > INT32_MAX) {
    fail(ErrorKind::Invalid, "the range of [{}] must rise, and stay below 2^31", text);
  }
  const auto known = std::ranges::find(symbols, symbol.name, &Symbol::name);
  if (known == symbols.end()) {
    symbols.push_back(symbol);
  } else if (known->range != symbol.range) {
    fail(ErrorKind::Invalid, "{} has two ranges", symbol.name);
  }
  return symbol.name;
}

// Puts "?" in place of each size in brackets, and returns their formulas.
std::vector<std::string> take_sizes(std::string& text, Symbols& symbols) {
  std::vector<std::string> formulas;
  std::string plain;
  size_t item = 0;  // Where the current parameter starts in `plain`.
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == ',') item = plain.size() + 1;
    const bool is_shaped = item < plain.size() && std::isdigit(static_cast<unsigned char>(plain[item])) != 0;
    const bool in_literal = is_shaped && plain.find('=', item) != std::string::npos;
    if (text[at] == '?') fail(ErrorKind::Invalid, "every size must be given");
    const size_t end = text[at] == '[' && !in_literal ? text.find(']', at) : std::string::npos;
    plain += end == std::string::npos ? text[at] : '?';
    if (end == std::string::npos) continue;
    formulas.push_back(read_size(text.substr(at + 1, end - at - 1), symbols));
    at = end;
  }
  text = plain;
  return formulas;
}

// A call gives only shapes, so each symbol must follow from one.
void check_solvable(const Shapes& shapes) {
  const Symbols& symbols = shapes.symbols;
  std::set<size_t> solved;
  for (size_t i = 0; i < shapes.arguments.size(); ++i) {
    const Type* type = shapes.arguments[i].as<Type>();
    for (const std::string& formula : shapes.formulas[i]) {
      const auto solution = formula.empty() ? std::nullopt : Size::parse(formula, symbols).solve(0);
      if (solution && type->rank() > 0) solved.insert(solution->first);
    }
  }
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (solved.contains(i) || symbols[i].range.least == symbols[i].range.most) continue;
    fail(ErrorKind::Invalid, "no size gives the value of {}", symbols[i].name);
  }
}

// From the top down, each part is `ratio` times as long as the next.
std::vector<Range> cut(Range range, int64_t ratio) {
  std::vector<Range> parts;
  for (int64_t most = range.most; most >= range.least; most = parts.back().least - 1) {
    int64_t ceiling = kFirstBound;
    while (ceiling < most) ceiling *= 2;
    const int64_t floor = most <= 1 ? -1 : most <= kFirstBound ? 1 : std::max(ceiling / ratio, int64_t{1});
    parts.push_back({std::max(floor + 1, range.least), most});
  }
  return parts;
}

}  // namespace

Shapes read_shapes(std::string_view text) try {
  Shapes shapes;
  std::string plain(text);
  const std::vector<std::string> formulas = take_sizes(plain, shapes.symbols);
  std::ranges::sort(shapes.symbols, {}, &Symbol::name);
  auto formula = formulas.begin();
  for (std::string_view rest = plain; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), item.size() + 1));
    if (item == "?") {  // It only declares a range.
      ++formula;
      continue;
    }
    const size_t equals = item.find('=');
    Type type = read_type(fmt::format("tensor<{}>", item.substr(0, equals)));
    if (equals != std::string::npos && !type.is_static()) fail(ErrorKind::Invalid, "a value needs fixed sizes");
    std::vector<std::string>& sizes = shapes.formulas.emplace_back(type.shape.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (type.shape[i] == kDynamic) sizes[i] = *formula++;
      if (type.shape[i] != kDynamic || !shapes.symbols.empty()) continue;
      type.shape[i] = Size::parse(std::exchange(sizes[i], ""), {}).range().most;
    }
    const bool is_length = item.ends_with("=?");
    if (is_length && (type.rank() != 0 || !is_integer(type.dtype) || shapes.symbols.empty())) {
      fail(ErrorKind::Invalid, "only an integer scalar can be a length");
    }
    if (is_length) sizes = {*formula++};
    shapes.arguments.push_back(equals == std::string::npos || is_length ? Attribute(type)
                                                                        : read_elements(item.substr(equals + 1), type));
  }
  check_solvable(shapes);
  return shapes;
} catch (const Error& error) {
  fail(error.kind(), "the shapes must be like 2x3xf32,i64=4 or [n=1..512]x3xf32,[n]xi32: {}", error.what());
}

std::optional<std::string> shapes_from_bounds(const std::vector<Type>& parameters) {
  if (std::ranges::all_of(parameters, &Type::is_static)) return std::nullopt;
  std::string text;
  for (const Type& type : parameters) {
    text += text.empty() ? "" : ",";
    for (size_t i = 0; i < type.shape.size(); ++i) {
      if (type.shape[i] != kDynamic) {
        text += fmt::format("{}x", type.shape[i]);
      } else if (type.bounds != nullptr && (*type.bounds)[i] != kDynamic) {
        text += fmt::format("[0..{}]x", (*type.bounds)[i]);
      } else {
        return std::nullopt;
      }
    }
    text += info(type.dtype).name;
  }
  return text;
}

// If powers of two make too many, every range is cut more coarsely, and in the end not at all.
std::vector<Bucket> buckets_of(const Symbols& symbols) {
  for (int64_t ratio = 2; ratio < INT32_MAX; ratio *= 2) {
    std::vector<Bucket> buckets = {{}};
    for (size_t i = 0; i < symbols.size() && buckets.size() <= kMostBuckets; ++i) {
      for (const Bucket& start : std::exchange(buckets, {})) {
        for (const Range part : cut(symbols[i].range, ratio)) buckets.emplace_back(start).push_back(part);
      }
    }
    if (buckets.size() <= kMostBuckets) return buckets;
  }
  Bucket whole;
  for (const Symbol& symbol : symbols) whole.push_back(symbol.range);
  return {whole};
}

}  // namespace canter::bundler
