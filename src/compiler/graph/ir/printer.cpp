// Prints modules and attributes in MLIR's generic form.
#include <cctype>
#include <cmath>

#include "compiler/graph/ir/graph.h"

namespace canter {
namespace {

constexpr int64_t kMostPrintedElements = 256;

template <typename Items, typename Print>
std::string join(const Items& items, const Print& print) {
  std::string text;
  const char* separator = "";
  for (const auto& item : items) {
    text += separator + print(item);
    separator = ", ";
  }
  return text;
}

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (char c : text) {
    const auto code = static_cast<unsigned char>(c);
    result += std::isprint(code) != 0 && c != '"' && c != '\\' ? std::string(1, c) : fmt::format("\\{:02X}", code);
  }
  return result + "\"";
}

// MLIR wants a point in every decimal float, and spells infinities and NaNs as their bits.
std::string float_literal(const Literal& literal, int64_t index) {
  if (!std::isfinite(literal.real(index))) return fmt::format("0x{:X}", literal.bits(index));
  std::string text = element_to_string(literal, index);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

std::string element_literal(const Literal& literal, int64_t index) {
  const DType dtype = literal.type().dtype;
  if (is_float(dtype)) return float_literal(literal, index);
  if (!is_complex(dtype)) return element_to_string(literal, index);
  const Literal parts = literal.with_type(Type(part_type(dtype), {literal.is_splat() ? 2 : 2 * literal.type().size()}));
  return fmt::format("({}, {})", float_literal(parts, 2 * index), float_literal(parts, 2 * index + 1));
}

std::string nested_elements(const Literal& literal, size_t dimension, int64_t& index) {
  const Ints& shape = literal.type().shape;
  if (dimension == shape.size()) return element_literal(literal, index++);
  const auto next = [&](int64_t) { return nested_elements(literal, dimension + 1, index); };
  return "[" + join(sequence(shape[dimension]), next) + "]";
}

struct AttributePrinter {
  std::string operator()(std::monostate /*unit*/) const { return "unit"; }
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(int64_t value) const { return fmt::format("{}", value); }
  std::string operator()(double value) const {
    return float_literal(Literal::splat(Type(DType::F64, {}), value), 0) + " : f64";
  }
  std::string operator()(const std::string& value) const { return quoted(value); }
  std::string operator()(const Ints& values) const {
    return values.empty() ? "array<i64>" : "array<i64: " + join(values, *this) + ">";
  }
  std::string operator()(const Literal& literal) const {
    const Type& type = literal.type();
    int64_t index = 0;
    if (type.size() == 0) return "dense<> : " + to_string(type);
    if (literal.is_splat()) return fmt::format("dense<{}> : {}", element_literal(literal, 0), to_string(type));
    if (type.size() > kMostPrintedElements) return "dense_resource<__elided__> : " + to_string(type);
    return fmt::format("dense<{}> : {}", nested_elements(literal, 0, index), to_string(type));
  }
  std::string operator()(const Type& type) const { return to_string(type); }
  std::string operator()(const std::vector<Attribute>& items) const {
    return "[" + join(items, [](const Attribute& item) { return to_string(item); }) + "]";
  }
  std::string operator()(const Attributes& attributes) const {
    const auto entry = [](const Attributes::Entry& item) { return item.first + " = " + to_string(item.second); };
    return "{" + join(attributes.entries(), entry) + "}";
  }
};

std::string value_name(Value value) {
  if (value.node->types.size() == 1) return fmt::format("%{}", value.node->id);
  return fmt::format("%{}#{}", value.node->id, value.index);
}

std::string dictionary(const Attributes& attributes) {
  return attributes.entries().empty() ? "" : " " + AttributePrinter()(attributes);
}

// "type {attributes}" for each value, after its name if `named`.
std::string declarations(const Values& values, const std::vector<Attributes>& attributes, bool named) {
  return join(sequence(std::ssize(values)), [&](size_t i) {
    return (named ? value_name(values[i]) + ": " : "") + to_string(values[i].type()) +
           (i < attributes.size() ? dictionary(attributes[i]) : "");
  });
}

void print_body(std::string& out, const Region& region, const std::string& indent, const char* terminator);

void print_node(std::string& out, const Node& node, const std::string& indent) {
  out += indent;
  if (node.types.size() == 1) out += fmt::format("%{} = ", node.id);
  if (node.types.size() > 1) out += fmt::format("%{}:{} = ", node.id, node.types.size());
  const std::string_view name = info(node.op).name;
  out += fmt::format("\"{}{}\"({})", name.find('.') == std::string_view::npos ? "stablehlo." : "", name,
                     join(node.operands, value_name));
  for (const Region& region : node.regions) {
    out += &region == node.regions.data() ? " ({\n" : ", {\n";
    out += fmt::format("{}^bb0({}):\n", indent, declarations(region.parameters, {}, true));
    print_body(out, region, indent + "  ", "stablehlo.return");
    out += indent + (&region == &node.regions.back() ? "})" : "}");
  }
  out += fmt::format("{} : {} -> {}\n", dictionary(node.attributes), to_string(types_of(node.operands)),
                     node.types.size() == 1 ? to_string(node.type()) : to_string(node.types));
}

void print_body(std::string& out, const Region& region, const std::string& indent, const char* terminator) {
  for (const Node* node : region.nodes) print_node(out, *node, indent);
  out += fmt::format("{}\"{}\"({}) : {} -> ()\n", indent, terminator, join(region.results, value_name),
                     to_string(types_of(region.results)));
}

}  // namespace

std::string to_string(const Attribute& attribute) {
  return std::visit(AttributePrinter(), static_cast<const Attribute::variant&>(attribute));
}

std::string to_string(const Module& module) {
  std::string out = module.name.empty() ? "module" : "module @" + quoted(module.name);
  if (!module.attributes.entries().empty()) out += " attributes" + dictionary(module.attributes);
  out += " {\n";
  for (const Function& function : module.functions) {
    out += fmt::format("  func.func @{}({}) -> ({}) {{\n", quoted(function.name),
                       declarations(function.body.parameters, function.parameter_attributes, true),
                       declarations(function.body.results, function.result_attributes, false));
    print_body(out, function.body, "    ", "func.return");
    out += "  }\n";
  }
  return out + "}\n";
}

}  // namespace canter
