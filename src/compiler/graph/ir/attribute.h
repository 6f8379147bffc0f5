// Compile-time properties of ops.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/graph/ir/literal.h"

namespace canter {

struct Attribute;

// A dictionary. Names are the specification's, flat ("lhs_batching_dimensions", "window_strides"). Enums are their
// spellings ("LT"), and integer arrays are Ints (padding as low, high, low, high...). Readers fill in defaults.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes();
  Attributes(std::initializer_list<Entry> entries);

  const Attribute* find(std::string_view name) const;
  void set(std::string_view name, Attribute value);
  void erase(std::string_view name);
  const std::vector<Entry>& entries() const { return entries_; }
  std::vector<Entry>& entries() { return entries_; }

  // Each throws if the entry is missing or has another type, except that a missing flag is false.
  bool flag(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  const Ints& ints(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Literal& literal(std::string_view name) const;

  bool operator==(const Attributes& other) const;  // In any order.

 private:
  std::vector<Entry> entries_;
};

struct Attribute : std::variant<std::monostate, bool, int64_t, double, std::string, Ints, Literal, Type,
                                std::vector<Attribute>, Attributes> {
  using variant::variant;

  // The value if it has type T, and otherwise null.
  template <typename T>
  const T* as() const {
    return std::get_if<T>(this);
  }

  // The value of a number, which may be a rank-0 Literal where its type matters.
  std::optional<int64_t> integer() const;
  std::optional<double> real() const;
};

// As MLIR spells it.
std::string to_string(const Attribute& attribute);

}  // namespace canter
