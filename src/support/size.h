// Sizes that are known only when a program is called, as formulas over named lengths.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace canter {

// Both ends are included.
struct Range {
  int64_t least = 0;
  int64_t most = 0;

  bool has(int64_t value) const { return least <= value && value <= most; }
  bool operator==(const Range&) const = default;
};

struct Symbol {
  std::string name;
  Range range;
};
using Symbols = std::vector<Symbol>;

// A polynomial in symbols, and in the quotients, remainders, minima and maxima of other sizes. It is kept in a normal
// form, simplified by the symbols' ranges, so equal forms are equal numbers. Unequal forms may be equal numbers too.
class Size {
 public:
  Size(int64_t value = 0);  // NOLINT(google-explicit-constructor): formulas mix the two freely.
  static Size symbol(const Symbols& symbols, size_t index);
  // Reads what to_string() writes, such as "2*n+min(m,4)//2".
  static Size parse(std::string_view text, const Symbols& symbols);

  std::optional<int64_t> constant() const;
  Range range() const;      // It holds every value, and maybe more.
  int64_t content() const;  // The greatest common divisor of the coefficients, or 1.
  // `values` has one for each symbol.
  int64_t evaluate(std::span<const int64_t> values) const;
  // If this is a * symbol + b, the symbol's index and the value that comes nearest to making it `size`.
  std::optional<std::pair<size_t, int64_t>> solve(int64_t size) const;

  bool operator==(const Size& other) const;
  friend Size operator+(Size a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size floor_div(const Size& a, const Size& b);  // By 0, both of these give 0.
  friend Size floor_mod(const Size& a, const Size& b);
  friend Size min(const Size& a, const Size& b);
  friend Size max(const Size& a, const Size& b);
  // The quotient of the polynomials, if it leaves no remainder.
  friend std::optional<Size> exact_div(Size a, const Size& b);
  friend std::string to_string(const Size& size);

 private:
  struct Atom;
  using Monomial = std::vector<std::shared_ptr<const Atom>>;  // Sorted by their text.
  struct HigherDegreeFirst {
    bool operator()(const Monomial& a, const Monomial& b) const;
  };

  static Size of(Atom atom);
  void add(const Monomial& monomial, int64_t coefficient);

  std::map<Monomial, int64_t, HigherDegreeFirst> terms_;  // No coefficient is 0.
};
using Sizes = std::vector<Size>;

inline Size operator-(const Size& a) { return a * -1; }
inline Size operator-(const Size& a, const Size& b) { return a + -b; }

// Truth is 1, and falsehood 0.
inline Size is_less(const Size& a, const Size& b) { return min(max(b - a, 0), 1); }
inline Size is_equal(const Size& a, const Size& b) { return 1 - is_less(a, b) - is_less(b, a); }

// The message, with texts[0] in place of "{0}", and so on.
std::string fill_in(std::string message, const std::vector<std::string>& texts);

}  // namespace canter
