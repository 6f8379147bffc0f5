#include "support/size.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace canter {
namespace {

constexpr int64_t kHuge = int64_t{1} << 61;  // Ranges stop here, and numbers may not reach it.
constexpr size_t kMostTerms = 256;
constexpr size_t kMostFactors = 64;
constexpr size_t kLongestText = 1 << 14;

int64_t saturated(int64_t value) { return std::clamp(value, -kHuge, kHuge); }

int64_t saturated_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return (a < 0) == (b < 0) ? kHuge : -kHuge;
  return saturated(product);
}

int64_t checked(int64_t value) {
  if (value <= -kHuge || value >= kHuge) fail(ErrorKind::Exhausted, "a size overflows");
  return value;
}

int64_t quotient(int64_t a, int64_t b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

// The range of a function that is monotonic in each argument.
Range over_corners(Range a, Range b, int64_t (*function)(int64_t, int64_t)) {
  const auto [least, most] = std::minmax(
      {function(a.least, b.least), function(a.least, b.most), function(a.most, b.least), function(a.most, b.most)});
  return {least, most};
}

int64_t magnitude(Range range) { return std::max(-range.least, range.most); }

}  // namespace

struct Size::Atom {
  enum class Kind : uint8_t { Symbol, Quotient, Remainder, Minimum, Maximum };

  int64_t evaluate(std::span<const int64_t> values) const {
    if (kind == Kind::Symbol) return values[symbol];
    const int64_t x = a.evaluate(values);
    const int64_t y = b.evaluate(values);
    if (kind == Kind::Quotient) return quotient(x, y);
    if (kind == Kind::Remainder) return y == 0 ? 0 : x - quotient(x, y) * y;
    return kind == Kind::Minimum ? std::min(x, y) : std::max(x, y);
  }

  static bool is_before(const std::shared_ptr<const Atom>& x, const std::shared_ptr<const Atom>& y) {
    return x->text < y->text;
  }

  Kind kind;
  std::string text;
  Range range;
  Size a, b;
  size_t symbol = 0;
};

bool Size::HigherDegreeFirst::operator()(const Monomial& a, const Monomial& b) const {
  return a.size() != b.size() ? a.size() > b.size() : std::ranges::lexicographical_compare(a, b, Atom::is_before);
}

Size::Size(int64_t value) { add({}, checked(value)); }

Size Size::of(Atom atom) {
  if (atom.range.least == atom.range.most) return atom.range.least;
  if (atom.text.size() > kLongestText) fail(ErrorKind::Exhausted, "the formula for a size is too long");
  Size size;
  size.add({std::make_shared<const Atom>(std::move(atom))}, 1);
  return size;
}

Size Size::symbol(const Symbols& symbols, size_t index) {
  const auto& [name, range] = symbols[index];
  return of({Atom::Kind::Symbol, name, {saturated(range.least), saturated(range.most)}, 0, 0, index});
}

void Size::add(const Monomial& monomial, int64_t coefficient) {
  int64_t& sum = terms_[monomial];
  sum = checked(sum + coefficient);
  if (sum == 0) terms_.erase(monomial);
  if (terms_.size() > kMostTerms || monomial.size() > kMostFactors) {
    fail(ErrorKind::Exhausted, "the formula for a size is too long");
  }
}

std::optional<int64_t> Size::constant() const {
  if (terms_.empty()) return 0;
  return terms_.begin()->first.empty() ? std::optional(terms_.begin()->second) : std::nullopt;
}

Range Size::range() const {
  Range sum;
  for (const auto& [monomial, coefficient] : terms_) {
    Range term = {coefficient, coefficient};
    for (const auto& atom : monomial) term = over_corners(term, atom->range, saturated_product);
    sum.least = std::min(sum.least, term.least) == -kHuge ? -kHuge : saturated(sum.least + term.least);
    sum.most = std::max(sum.most, term.most) == kHuge ? kHuge : saturated(sum.most + term.most);
  }
  return sum;
}

int64_t Size::content() const {
  int64_t divisor = 0;
  for (const auto& term : terms_) divisor = std::gcd(divisor, term.second);
  return std::max<int64_t>(divisor, 1);
}

int64_t Size::evaluate(std::span<const int64_t> values) const {
  int64_t sum = 0;
  for (const auto& [monomial, coefficient] : terms_) {
    int64_t term = coefficient;
    for (const auto& atom : monomial) term = checked(saturated_product(term, atom->evaluate(values)));
    sum = checked(sum + term);
  }
  return sum;
}

std::optional<std::pair<size_t, int64_t>> Size::solve(int64_t size) const {
  if (constant()) return std::nullopt;
  const auto& [monomial, slope] = *terms_.begin();
  const int64_t offset = terms_.rbegin()->first.empty() ? terms_.rbegin()->second : 0;
  if (monomial.size() != 1 || monomial[0]->kind != Atom::Kind::Symbol || terms_.size() > (offset == 0 ? 1 : 2)) {
    return std::nullopt;
  }
  return std::pair(monomial[0]->symbol, (saturated(size) - offset) / slope);
}

bool Size::operator==(const Size& other) const {
  return std::ranges::equal(terms_, other.terms_, [](const auto& x, const auto& y) {
    return x.second == y.second && !HigherDegreeFirst()(x.first, y.first) && !HigherDegreeFirst()(y.first, x.first);
  });
}

Size operator+(Size a, const Size& b) {
  for (const auto& [monomial, coefficient] : b.terms_) a.add(monomial, coefficient);
  return a;
}

Size operator*(const Size& a, const Size& b) {
  Size product;
  for (const auto& [x, p] : a.terms_) {
    for (const auto& [y, q] : b.terms_) {
      Size::Monomial both;
      std::ranges::merge(x, y, std::back_inserter(both), Size::Atom::is_before);
      product.add(both, checked(saturated_product(p, q)));
    }
  }
  return product;
}

std::optional<Size> exact_div(Size a, const Size& b) {
  if (b.terms_.empty()) return std::nullopt;
  const auto& [divisor, divisors_coefficient] = *b.terms_.begin();
  Size result;
  while (!a.terms_.empty()) {
    const auto& [leading, coefficient] = *a.terms_.begin();
    Size::Monomial rest;
    std::ranges::set_difference(leading, divisor, std::back_inserter(rest), Size::Atom::is_before);
    if (rest.size() + divisor.size() != leading.size() || coefficient % divisors_coefficient != 0) return std::nullopt;
    Size term;
    term.add(rest, coefficient / divisors_coefficient);
    result = result + term;
    a = a - term * b;
  }
  return result;
}

Size floor_div(const Size& a, const Size& b) {
  const Range divisor = b.range();
  if (b == 0) return 0;
  if (const std::optional<Size> exact = divisor.has(0) ? std::nullopt : exact_div(a, b)) return *exact;
  // The multiples of a constant divisor come out whole.
  Size whole;
  Size rest;
  for (const auto& [monomial, coefficient] : a.terms_) {
    const bool comes_out = b.constant() && (monomial.empty() || coefficient % divisor.least == 0);
    const int64_t times = comes_out ? quotient(coefficient, divisor.least) : 0;
    whole.add(monomial, times);
    rest.add(monomial, coefficient - times * divisor.least);
  }
  const Range dividend = rest.range();
  const bool has_no_sign = dividend.least >= 0 && divisor.least >= 0;
  const Range range = divisor.has(0) ? Range{has_no_sign ? 0 : -magnitude(dividend), magnitude(dividend)}
                                     : over_corners(dividend, divisor, quotient);
  const std::string text = fmt::format("(({})//({}))", to_string(rest), to_string(b));
  return whole + Size::of({Size::Atom::Kind::Quotient, text, range, rest, b});
}

Size floor_mod(const Size& a, const Size& b) {
  const Range divisor = b.range();
  if (b == 0 || exact_div(a, b)) return 0;
  if (const Size times = floor_div(a, b); times.constant() && !divisor.has(0)) return a - times * b;
  const Range range = {std::min<int64_t>(divisor.least + 1, 0), std::max<int64_t>(divisor.most - 1, 0)};
  return Size::of({Size::Atom::Kind::Remainder, fmt::format("(({})%({}))", to_string(a), to_string(b)), range, a, b});
}

Size min(const Size& a, const Size& b) {
  const Range gap = (b - a).range();
  if (gap.least >= 0 || gap.most <= 0) return gap.least >= 0 ? a : b;
  const auto [first, second] = std::minmax({to_string(a), to_string(b)});
  const Range range = over_corners(a.range(), b.range(), [](int64_t x, int64_t y) { return std::min(x, y); });
  return Size::of({Size::Atom::Kind::Minimum, fmt::format("min({},{})", first, second), range, a, b});
}

Size max(const Size& a, const Size& b) {
  const Range gap = (b - a).range();
  if (gap.least >= 0 || gap.most <= 0) return gap.least >= 0 ? b : a;
  const auto [first, second] = std::minmax({to_string(a), to_string(b)});
  const Range range = over_corners(a.range(), b.range(), [](int64_t x, int64_t y) { return std::max(x, y); });
  return Size::of({Size::Atom::Kind::Maximum, fmt::format("max({},{})", first, second), range, a, b});
}

std::string to_string(const Size& size) {
  std::string text;
  for (const auto& [monomial, coefficient] : size.terms_) {
    std::string term = std::abs(coefficient) == 1 && !monomial.empty() ? "" : std::to_string(std::abs(coefficient));
    for (const auto& atom : monomial) term += (term.empty() ? "" : "*") + atom->text;
    text += (coefficient < 0 ? "-" : text.empty() ? "" : "+") + term;
  }
  return text.empty() ? "0" : text;
}

std::string fill_in(std::string message, const std::vector<std::string>& texts) {
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::string hole = fmt::format("{{{}}}", i);
    for (size_t at = message.find(hole); at != std::string::npos; at = message.find(hole, at + texts[i].size())) {
      message.replace(at, hole.size(), texts[i]);
    }
  }
  return message;
}

}  // namespace canter
