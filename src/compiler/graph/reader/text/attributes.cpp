#include <algorithm>
#include <array>
#include <utility>

#include "compiler/graph/ir/limits.h"
#include "compiler/graph/reader/common.h"
#include "compiler/graph/reader/text/syntax.h"

namespace canter::text {
namespace {

struct Struct {
  std::string_view name;
  std::optional<Op> op;  // The op whose attributes its fields are.
};

constexpr Struct kStructs[] = {
    {"channel_handle"},       {"conv", Op::Convolution}, {"dot", Op::DotGeneral},       {"dot_algorithm"},
    {"gather", Op::Gather},   {"output_operand_alias"},  {"ragged_dot", Op::RaggedDot}, {"result_accuracy"},
    {"scatter", Op::Scatter},
};

void add_entry(Attributes& into, const std::string& name, Attribute value) {
  if (into.find(name) != nullptr) fail(ErrorKind::Invalid, "the attribute {} is given twice", name);
  if (std::ssize(into.entries()) >= kMaxAttributes)
    fail(ErrorKind::Exhausted, "there are more than {} attributes", kMaxAttributes);
  into.set(name, std::move(value));
}

// One of the three lists in a convolution's layout. `letters` and `roles` name its two dimensions that are not spatial.
void read_layout(Scanner& scanner, const std::string& operand, std::string_view letters,
                 const std::array<const char*, 2>& roles, Attributes& into) {
  std::vector<std::pair<int64_t, int64_t>> spatial;
  int64_t dimension = 0;
  scanner.expect("[");
  scanner.list("]", [&] {
    if (const size_t role = letters.find(scanner.peek()); role != std::string_view::npos) {
      scanner.expect_word(letters.substr(role, 1));
      add_entry(into, fmt::format("{}_{}_dimension", operand, roles[role]), dimension);
    } else {
      spatial.emplace_back(scanner.decimal(), dimension);
    }
    ++dimension;
  });
  if (dimension != std::ssize(spatial) + 2)
    fail(ErrorKind::Invalid, "the {} needs the dimensions {} and {}", operand, letters[0], letters[1]);
  std::ranges::sort(spatial);
  Ints dimensions;
  for (const auto& [number, place] : spatial) {
    if (number != std::ssize(dimensions))
      fail(ErrorKind::Invalid, "the {}'s spatial dimensions must be numbered from 0, each once", operand);
    dimensions.push_back(place);
  }
  into.set(operand + "_spatial_dimensions", std::move(dimensions));
}

// Replica groups that are whole axes of a named mesh read as the sharding of a vector along those axes.
Attribute groups_as_sharding(const std::string& text) {
  Scanner scanner(text);
  if (!scanner.accept("<") || !scanner.accept_word("mesh") || !scanner.accept("=") || scanner.peek() != '@') return {};
  if (text.find("sub_axis_info") != std::string::npos) return {};
  const std::string mesh = scanner.symbol();
  std::string axes;
  for (size_t at = text.find('"', scanner.offset()); at != std::string::npos; at = text.find('"', scanner.offset())) {
    scanner = Scanner(text, at);
    axes += fmt::format("{}\"{}\"", axes.empty() ? "" : ", ", scanner.raw_string());
  }
  return fmt::format("<@\"{}\", [{{{}}}]>", mesh, axes);
}

}  // namespace

bool Syntax::accept_definition() {
  if (looking_at("{-#")) {
    skip_brackets();
  } else if (peek() == '!') {
    const std::string_view alias = name('!');
    expect("=");
    const std::string_view next = peek_word();
    type_aliases_[alias] = next.empty() || next == "tensor" || next == "tuple" ? type() : element_type();
  } else if (peek() == '#') {
    const std::string_view alias = name('#');
    expect("=");
    const std::optional<size_t> location = skip_location();
    const size_t start = location.value_or(offset());
    if (!location) attribute();
    aliases_[alias] = start;
  } else {
    return false;
  }
  return true;
}

Attribute Syntax::attribute() {
  const Nesting nesting(depth_);
  const char next = peek();
  if (next == '"') {
    std::string value = string();
    if (accept(":")) element_type();
    return value;
  }
  if (next == '@') return symbol();
  if (next == '#') return dialect_attribute();
  if (next == '-' || (next >= '0' && next <= '9')) return number_attribute();
  if (accept("[")) {
    std::vector<Attribute> items;
    list("]", [&] { items.push_back(attribute()); });
    return items;
  }
  if (next == '{') {
    Attributes entries;
    dictionary(entries);
    return entries;
  }
  if (next == '(') {  // A function type reads as the tuple of its inputs and results, which are tuples.
    Type inputs = tuple_type(type_list());
    expect("->");
    return tuple_type({std::move(inputs), tuple_type(type_list())});
  }
  if (accept_word("true")) return true;
  if (accept_word("false")) return false;
  if (accept_word("unit") || skip_location()) return {};
  if (accept_word("dense")) return dense();
  if (accept_word("dense_resource")) return dense_resource();
  if (accept_word("array")) return array_attribute();
  if (next == '!' || peek_word() == "tensor" || peek_word() == "tuple") return type();
  if (peek_word().empty()) expected("an attribute");
  std::string bare(word());  // An enumerator or a scalar type.
  if (peek() == '<') skip_brackets();
  return bare;
}

Attribute Syntax::number_attribute() {
  Scanner digits = *this;
  const std::string_view spelling = number();
  const bool has_point = spelling.find('.') != std::string_view::npos;
  const DType dtype = accept(":") ? element_type().dtype : has_point ? DType::F64 : DType::I64;
  return scalar_attribute(dtype, element_bits(digits, part_type(dtype)));
}

Attribute Syntax::array_attribute() {
  expect("<");
  const DType dtype = part_type(element_type().dtype);
  if (dtype == DType::Token) expected("an array of numbers");
  std::vector<std::byte> bytes;
  accept(":");
  list(">", [&] { append_element(bytes, dtype, element_bits(*this, dtype)); });
  const Type type(dtype, {std::ssize(bytes) / byte_width(dtype)});
  Literal literal(type, std::move(bytes));
  return dtype == DType::I64 ? Attribute(literal.integers()) : Attribute(std::move(literal));
}

Attribute Syntax::dialect_attribute() {
  const std::string_view full_name = name('#');
  if (peek() != '<') return alias(full_name);
  const std::string_view dialect = full_name.substr(0, full_name.find('.'));
  const std::string_view kind = full_name.substr(std::min(dialect.size() + 1, full_name.size()));
  const bool ours = dialect == "stablehlo" || dialect == "mhlo" || dialect == "chlo";
  // #stablehlo<comparison_direction LT>, the same in quotes from before 2023, or #mhlo.rng_algorithm<PHILOX>
  if (ours && (kind.empty() || kind.ends_with("_mode") || kind.starts_with("rng_"))) {
    expect("<");
    const bool is_quoted = accept("\"");
    if (kind.empty()) word();
    std::string value(word());
    if (is_quoted) expect("\"");
    expect(">");
    return value;
  }
  if (dialect == "sdy" && kind != "op_sharding_rule") return bracketed();
  if (kind == "replica_group_mesh_axes") return groups_as_sharding(bracketed());
  const Struct* known = std::ranges::find(kStructs, kind, &Struct::name);
  if (!ours || known == std::end(kStructs)) {
    skip_brackets();
    if (dialect == "ml_program" && accept(":")) type();
    return {};
  }
  Attributes entries;
  if (Scanner ahead = *this; ahead.accept("<") && ahead.peek() == '[') {
    expect("<");
    convolution_dimensions(entries);
    expect(">");
  } else {
    fields(entries);
  }
  for (const Attributes::Entry& entry : entries.entries()) {
    if (known->op && find_attribute(*known->op, entry.first) == nullptr)
      fail(ErrorKind::Invalid, "#{} has no field {}", full_name, entry.first);
  }
  return entries;
}

Attribute Syntax::alias(std::string_view name) {
  const auto found = aliases_.find(name);
  if (found == aliases_.end()) fail(ErrorKind::Invalid, "the attribute #{} is not defined", name);
  const Scanner resume = std::exchange<Scanner>(*this, Scanner(text(), found->second));
  Attribute value = attribute();
  expanded_bytes_ += static_cast<int64_t>(offset() - found->second);
  static_cast<Scanner&>(*this) = resume;
  if (expanded_bytes_ > 16 * (kMaxMembers + std::ssize(text()))) {
    fail(ErrorKind::Exhausted, "the attributes are too large for a program of this size");
  }
  return value;
}

void Syntax::dictionary(Attributes& into) {
  expect("{");
  list("}", [&] {
    const std::string key = peek() == '"' ? string() : std::string(word());
    add_entry(into, key, accept("=") ? attribute() : Attribute());
  });
}

void Syntax::fields(Attributes& into) {
  expect("<");
  accept_word("raw");
  list(">", [&] {
    const std::string key(word());
    expect("=");
    add_entry(into, key, attribute());
  });
}

void Syntax::convolution_dimensions(Attributes& into) {
  read_layout(*this, "input", "bf", {"batch", "feature"}, into);
  expect("x");
  read_layout(*this, "kernel", "io", {"input_feature", "output_feature"}, into);
  expect("->");
  read_layout(*this, "output", "bf", {"batch", "feature"}, into);
}

Literal Syntax::dense() {
  // The elements come before the type that says how to read them.
  const Scanner elements = *this;
  skip_brackets();
  expect(":");
  const Type contents = type();
  const Scanner resume = std::exchange<Scanner>(*this, elements);
  expect("<");
  Literal literal = dense_elements(*this, contents);
  expect(">");
  static_cast<Scanner&>(*this) = resume;
  return literal;
}

Literal Syntax::dense_resource() {
  constexpr size_t kAlignmentBytes = 4;
  expect("<");
  const std::string key = peek() == '"' ? string() : std::string(word());
  expect(">");
  expect(":");
  const Type contents = type();
  if (resources_.empty()) read_resources();
  const auto found = resources_.find(key);
  if (found == resources_.end())
    fail(ErrorKind::Invalid, "the file does not hold the resource {}; print the program with its constants", key);
  const std::string bytes = decode_hex(found->second);
  return literal_from_raw(contents, std::string_view(bytes).substr(std::min(kAlignmentBytes, bytes.size())));
}

// {-# dialect_resources: { builtin: { name: "0x...", ... } } #-}
void Syntax::read_resources() {
  const size_t start = text().rfind("dialect_resources:");
  if (start == std::string_view::npos) return;
  Scanner scanner(text(), start);
  const auto entries = [&](const std::function<void()>& entry) {
    scanner.word();
    scanner.expect(":");
    scanner.expect("{");
    scanner.list("}", entry);
  };
  entries([&] {
    entries([&] {
      const std::string key = scanner.peek() == '"' ? scanner.string() : std::string(scanner.word());
      scanner.expect(":");
      resources_[key] = scanner.raw_string();
    });
  });
}

}  // namespace canter::text
