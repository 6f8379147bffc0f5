#include "compiler/graph/ir/attribute.h"

#include <algorithm>

#include "support/error.h"

namespace canter {
namespace {

template <typename T>
const T& get(const Attributes& attributes, std::string_view name, const char* kind) {
  const Attribute* attribute = attributes.find(name);
  if (attribute == nullptr) fail(ErrorKind::Invalid, "the attribute {} is missing", name);
  const T* value = attribute->as<T>();
  if (value == nullptr) fail(ErrorKind::Invalid, "the attribute {} must be {}", name, kind);
  return *value;
}

}  // namespace

std::optional<int64_t> Attribute::integer() const {
  if (const auto* value = as<int64_t>()) return *value;
  const auto* literal = as<Literal>();
  if (literal == nullptr || literal->type().rank() != 0 || !is_integer(literal->type().dtype)) return std::nullopt;
  return literal->integer(0);
}

std::optional<double> Attribute::real() const {
  if (const auto* value = as<double>()) return *value;
  const auto* literal = as<Literal>();
  if (literal == nullptr || literal->type().rank() != 0 || !is_float(literal->type().dtype)) return std::nullopt;
  return literal->real(0);
}

Attributes::Attributes() = default;
Attributes::Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

const Attribute* Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

void Attributes::set(std::string_view name, Attribute value) {
  for (Entry& entry : entries_) {
    if (entry.first == name) {
      entry.second = std::move(value);
      return;
    }
  }
  entries_.emplace_back(name, std::move(value));
}

void Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
}

bool Attributes::flag(std::string_view name) const {
  return find(name) != nullptr && get<bool>(*this, name, "true or false");
}

int64_t Attributes::integer(std::string_view name) const {
  const Attribute* attribute = find(name);
  const std::optional<int64_t> value = attribute != nullptr ? attribute->integer() : std::nullopt;
  return value ? *value : get<int64_t>(*this, name, "an integer");
}

double Attributes::real(std::string_view name) const {
  const Attribute* attribute = find(name);
  const std::optional<double> value = attribute != nullptr ? attribute->real() : std::nullopt;
  return value ? *value : get<double>(*this, name, "a real number");
}

const Ints& Attributes::ints(std::string_view name) const { return get<Ints>(*this, name, "a list of integers"); }
const std::string& Attributes::text(std::string_view name) const { return get<std::string>(*this, name, "a string"); }
const Literal& Attributes::literal(std::string_view name) const { return get<Literal>(*this, name, "a tensor"); }

bool Attributes::operator==(const Attributes& other) const {
  return entries_.size() == other.entries_.size() && std::ranges::all_of(entries_, [&](const Entry& entry) {
           const Attribute* value = other.find(entry.first);
           return value != nullptr && *value == entry.second;
         });
}

}  // namespace canter
