// Custom calls that leave Canter: XLA FFI targets, the host's callbacks, and failures.
#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "abi/routines.h"
#include "compiler/graph/legalize/library/lowerings.h"

namespace canter::library {
namespace {

using List = std::vector<Attribute>;

const List& list_or_none(const Node& node, std::string_view name) {
  static const List none;
  const Attribute* attribute = node.attributes.find(name);
  return attribute != nullptr && attribute->as<List>() != nullptr ? *attribute->as<List>() : none;
}

// The dimensions of buffer `index`, from the one that varies slowest in memory to the fastest.
Ints storage_order(const Node& node, std::string_view layouts_name, size_t index, int64_t rank) {
  const List& layouts = list_or_none(node, layouts_name);
  if (index >= layouts.size() || rank == 0) return sequence(rank);
  const Ints* layout = layouts[index].as<Ints>();
  if (layout == nullptr || !std::ranges::is_permutation(*layout, sequence(rank))) {
    fail_at(node, ErrorKind::Invalid,
            fmt::format("entry {} of {} is not a layout of rank {}", index, layouts_name, rank));
  }
  return {layout->rbegin(), layout->rend()};
}

// For each result, the operand that it starts as, or -1.
Ints result_aliases(const Node& node) {
  Ints aliases(node.types.size(), -1);
  for (const Attribute& entry : list_or_none(node, "output_operand_aliases")) {
    const auto* alias = entry.as<Attributes>();
    if (alias == nullptr) continue;
    const Ints path = alias->find("output_tuple_indices") != nullptr ? alias->ints("output_tuple_indices") : Ints();
    const auto result = static_cast<size_t>(path.empty() ? 0 : path[0]);
    const int64_t operand = alias->integer("operand_index");
    if (path.size() > 1 || result >= aliases.size() || operand < 0 || operand >= std::ssize(node.operands) ||
        node.operands[operand].type() != node.types[result]) {
      fail_at(node, ErrorKind::Invalid, fmt::format("result {} cannot be an alias of operand {}", result, operand));
    }
    aliases[result] = operand;
  }
  return aliases;
}

void write_elements(protozero::pbf_writer& entry, ffi_field::Entry field, const Literal& literal) {
  const std::string_view stored(reinterpret_cast<const char*>(literal.bytes().data()), literal.bytes().size());
  std::string bytes;  // A splat is written out in full.
  while (std::ssize(bytes) < literal.type().bytes()) bytes += stored;
  entry.add_int32(ffi_field::kElementType, static_cast<int>(literal.type().dtype));
  entry.add_bytes(field, bytes);
}

std::string encode_dictionary(const Node& node, const Attributes& dictionary) {
  std::vector<Attributes::Entry> entries = dictionary.entries();
  std::ranges::sort(entries, {}, &Attributes::Entry::first);
  std::string bytes;
  protozero::pbf_writer call(bytes);
  for (const auto& [name, value] : entries) {
    protozero::pbf_writer entry(call, ffi_field::kEntry);
    entry.add_string(ffi_field::kName, name);
    if (const auto* text = value.as<std::string>()) {
      entry.add_string(ffi_field::kText, *text);
    } else if (const auto* nested = value.as<Attributes>()) {
      entry.add_bytes(ffi_field::kDictionary, encode_dictionary(node, *nested));
    } else if (const auto* literal = value.as<Literal>()) {
      write_elements(entry, literal->type().rank() == 0 ? ffi_field::kScalar : ffi_field::kArray, *literal);
    } else if (const auto* integers = value.as<Ints>()) {
      write_elements(entry, ffi_field::kArray,
                     Literal::from_integers(Type(DType::I64, {std::ssize(*integers)}), *integers));
    } else if (const auto* integer = value.as<int64_t>()) {
      write_elements(entry, ffi_field::kScalar, Literal::splat_bits(Type(DType::I64, {}), *integer));
    } else if (const auto* real = value.as<double>()) {
      write_elements(entry, ffi_field::kScalar, Literal::splat(Type(DType::F64, {}), *real));
    } else if (const auto* flag = value.as<bool>()) {
      write_elements(entry, ffi_field::kScalar, Literal::splat(Type(DType::Bool, {}), *flag ? 1 : 0));
    } else {
      fail_at(node, ErrorKind::Unsupported, fmt::format("an FFI handler cannot take {} = {}", name, to_string(value)));
    }
  }
  return bytes;
}

// The handler sees the types that the program declares, tokens included, whatever the layouts.
std::string ffi_config(const Node& node, const Ints& aliases) {
  const Attributes* dictionary = backend_dictionary(node);
  std::string bytes = dictionary != nullptr ? encode_dictionary(node, *dictionary) : std::string();
  protozero::pbf_writer call(bytes);
  std::vector<Type> types = types_of(node.operands);
  types.insert(types.end(), node.types.begin(), node.types.end());
  for (int64_t i = 0; i < std::ssize(types); ++i) {
    protozero::pbf_writer buffer(call, ffi_field::kBuffer);
    buffer.add_int32(ffi_field::kDType, static_cast<int>(types[i].dtype));
    for (const int64_t size : types[i].shape) buffer.add_int64(ffi_field::kSize, size);
    const auto alias = std::ranges::find(aliases, i);
    if (alias != aliases.end()) buffer.add_int64(ffi_field::kSameAs, alias - aliases.begin());
  }
  return bytes;
}

}  // namespace

const Attributes* backend_dictionary(const Node& node) {
  for (const char* name : {"mhlo.backend_config", "backend_config"}) {
    const Attribute* config = node.attributes.find(name);
    if (config != nullptr && config->as<Attributes>() != nullptr) return config->as<Attributes>();
  }
  return nullptr;
}

Values lower_foreign_call(Builder& builder, const Node& node) {
  // Calls with side effects keep their order, so a token need only be a buffer with nothing in it.
  const Type no_elements(DType::Bool, {0});
  bool ordered = node.attributes.flag("has_side_effect");
  Values operands;
  for (const Value x : node.operands) {
    const Ints order = storage_order(node, "operand_layouts", operands.size(), x.type().rank());
    operands.push_back(x.dtype() == DType::Token ? builder.splat(no_elements, 0) : builder.transpose(x, order));
  }
  std::vector<Type> types;
  std::vector<Ints> inverse_orders;
  for (const Type& type : node.types) {
    Type stored(type.dtype, {});
    Ints& inverse = inverse_orders.emplace_back(type.shape.size());
    for (const int64_t dimension : storage_order(node, "result_layouts", types.size(), type.rank())) {
      inverse[dimension] = stored.rank();
      stored.shape.push_back(type.shape[dimension]);
    }
    ordered |= type.dtype == DType::Token;
    types.push_back(type.dtype == DType::Token ? no_elements : stored);
  }

  const std::string& target = node.attributes.text("call_target_name");
  const Ints aliases = result_aliases(node);
  const bool takes_text =
      target == routine_name::kCallback || target == routine_name::kCallHost || target == routine_name::kFail;
  Attributes attributes = {{"call_target_name", target},
                           {"has_side_effect", ordered},
                           {"config", takes_text ? node.attributes.text("backend_config") : ffi_config(node, aliases)}};
  if (std::ranges::any_of(aliases, [](int64_t alias) { return alias >= 0; })) attributes.set("output_aliases", aliases);
  Values results = builder.node(Op::CustomCall, operands, types, attributes)->results();
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = node.types[i].dtype == DType::Token ? builder.op(Op::AfterAll, {}, node.types[i])
                                                     : builder.transpose(results[i], inverse_orders[i]);
  }
  return results;
}

}  // namespace canter::library
