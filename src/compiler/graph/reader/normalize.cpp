// From op names and attributes as they are written to the op table's.
#include <algorithm>

#include "compiler/graph/ir/builder.h"
#include "compiler/graph/ir/limits.h"
#include "compiler/graph/reader/common.h"
#include "compiler/graph/reader/globals.h"

namespace canter {
namespace {

using List = std::vector<Attribute>;

constexpr std::pair<std::string_view, Op> kOtherNames[] = {
    {"call", Op::Call},
    {"chlo.constant", Op::Constant},
    {"chlo.tan", Op::Tan},
    {"mhlo.copy", Op::Cast},
    {"mhlo.dynamic-slice", Op::DynamicSlice},
    {"mhlo.dynamic-update-slice", Op::DynamicUpdateSlice},
    {"mhlo.topk", Op::TopK},
    {"tensor.cast", Op::Cast},
    {"unrealized_conversion_cast", Op::Cast},
};

std::optional<Ints> as_ints(const Attribute& attribute) {
  if (const auto* ints = attribute.as<Ints>()) return *ints;
  if (const auto* literal = attribute.as<Literal>()) {
    const Type& type = literal->type();
    if (type.size() > kMaxMembers || !(is_integer(type.dtype) || type.dtype == DType::Bool)) return std::nullopt;
    return literal->integers();
  }
  const auto* list = attribute.as<List>();
  if (list == nullptr) return std::nullopt;
  Ints values;
  for (const Attribute& item : *list) {
    if (const auto* flag = item.as<bool>()) {
      values.push_back(*flag ? 1 : 0);
    } else if (const std::optional<int64_t> value = item.integer()) {
      values.push_back(*value);
    } else {
      return std::nullopt;
    }
  }
  return values;
}

// Converts the attribute to `kind`, and returns what that kind is called if it cannot.
const char* coerce(Attribute& attribute, AttributeKind kind) {
  const auto take = [&](auto value, const char* expected) -> const char* {
    if (!value) return expected;
    attribute = std::move(*value);
    return nullptr;
  };
  switch (kind) {
    case AttributeKind::Flag:
      if (attribute.as<std::monostate>() != nullptr) attribute = true;
      return attribute.as<bool>() != nullptr ? nullptr : "true or false";
    case AttributeKind::Integer: return take(attribute.integer(), "an integer");
    case AttributeKind::Real: return take(attribute.real(), "a real number");
    case AttributeKind::Text: return attribute.as<std::string>() != nullptr ? nullptr : "a string";
    case AttributeKind::Ints: return take(as_ints(attribute), "a list of integers");
    case AttributeKind::Literal: return attribute.as<Literal>() != nullptr ? nullptr : "a tensor";
    case AttributeKind::Any: break;
  }
  return nullptr;
}

// Spreads the fields of dimension numbers and channel handles among the other attributes.
void flatten_structs(Attributes& attributes) {
  const auto is_struct = [](const Attributes::Entry& entry) {
    return entry.second.as<Attributes>() != nullptr &&
           (entry.first.ends_with("dimension_numbers") || entry.first == "channel_handle");
  };
  const auto found = std::ranges::find_if(attributes.entries(), is_struct);
  if (found == attributes.entries().end()) return;
  const Attributes fields = *found->second.as<Attributes>();
  attributes.entries().erase(found);
  for (const auto& [name, value] : fields.entries()) {
    attributes.set(name == "handle" ? "channel_id" : name == "type" ? "channel_type" : name.c_str(), value);
  }
}

// VHLO writes an empty list for "use the default".
void default_list(Attributes& attributes, std::string_view name, size_t size, int64_t value) {
  const Attribute* given = attributes.find(name);
  if (given == nullptr || given->as<Ints>()->empty()) attributes.set(name, Ints(size, value));
}

void fill_window_defaults(Node& node) {
  Attributes& attributes = node.attributes;
  const bool convolution = node.op == Op::Convolution || node.op == Op::DynamicConv;
  const size_t rank = node.operands.empty() ? 0 : node.operands[0].shape().size();
  const size_t size = convolution ? std::max<size_t>(rank, 2) - 2 : rank;
  default_list(attributes, "window_strides", size, 1);
  if (node.op != Op::DynamicConv) default_list(attributes, "padding", 2 * size, 0);
  if (convolution) {
    default_list(attributes, "lhs_dilation", size, 1);
    default_list(attributes, "rhs_dilation", size, 1);
    default_list(attributes, "window_reversal", size, 0);
  } else if (node.op == Op::ReduceWindow) {
    default_list(attributes, "base_dilations", size, 1);
    default_list(attributes, "window_dilations", size, 1);
  }
}

void normalize_custom_call(Node& node) {
  Attributes& attributes = node.attributes;
  std::erase_if(attributes.entries(), [](const Attributes::Entry& entry) {
    const auto* list = entry.second.as<List>();
    return list != nullptr && list->empty();
  });
  for (auto& [name, value] : attributes.entries()) {
    if (name != "operand_layouts" && name != "result_layouts" && name != "output_operand_aliases") continue;
    auto* list = std::get_if<List>(&value);
    if (list == nullptr) fail_at(node, ErrorKind::Invalid, name + " must be a list");
    for (Attribute& item : *list) {
      auto* alias = std::get_if<Attributes>(&item);
      if (name.ends_with("layouts")) {
        if (coerce(item, AttributeKind::Ints) != nullptr)
          fail_at(node, ErrorKind::Invalid, "a layout must list dimensions");
      } else if (alias == nullptr || alias->find("operand_index") == nullptr) {
        fail_at(node, ErrorKind::Invalid, "an alias must name an operand_index");
      } else {
        for (const char* path : {"output_tuple_indices", "operand_tuple_indices"}) {
          const Attribute* given = alias->find(path);
          alias->set(path, given != nullptr ? as_ints(*given).value_or(Ints{-1}) : Ints());
        }
      }
    }
  }
}

void fill_defaults(Node& node) {
  Attributes& attributes = node.attributes;
  for (const AttributeInfo& row : info(node.op).attributes) {
    if (attributes.find(row.name) != nullptr) continue;
    if (row.required) fail_at(node, ErrorKind::Invalid, fmt::format("the attribute {} is missing", row.name));
    if (row.kind == AttributeKind::Ints) attributes.set(row.name, Ints());
    if (row.kind == AttributeKind::Integer) {
      attributes.set(row.name, int64_t{node.op == Op::Sort ? -1 : node.op == Op::CustomCall ? 1 : 0});
    }
  }
  switch (node.op) {
    case Op::Compare:
      if (const Attribute* type = attributes.find("compare_type");
          type == nullptr || *type->as<std::string>() == "NOTYPE") {
        const bool real = node.operands.empty() || node.operands[0].type().quantization;
        attributes.set("compare_type", default_compare_type(real ? DType::F32 : node.operands[0].dtype()));
      }
      break;
    case Op::Sort:
      if (const int64_t dimension = attributes.integer("dimension"); dimension < 0 && !node.operands.empty()) {
        attributes.set("dimension", dimension + node.operands[0].type().rank());
      }
      break;
    case Op::Convolution:
    case Op::DynamicConv:
    case Op::ReduceWindow:
    case Op::SelectAndScatter: fill_window_defaults(node); break;
    case Op::CustomCall: normalize_custom_call(node); break;
    default: break;
  }
}

bool is_default(const Attributes::Entry& field) {
  return field.second == Attribute("DEFAULT") || field.second.real() == 0.0 || field.second.integer() == 0;
}

// A wish for accuracy, which the verifier checks.
bool is_hint(const Attributes::Entry& entry) {
  const auto* fields = entry.second.as<Attributes>();
  if (fields == nullptr) return false;
  return entry.first == "algorithm" ||
         (entry.first == "result_accuracy" && !std::ranges::all_of(fields->entries(), is_default));
}

bool is_sharding(const Node& node, const Attributes::Entry& entry) {
  return node.op >= Op::ManualComputation && entry.second.as<std::string>() != nullptr;
}

// Once flat, a list no longer shows that it was written with the wrong shape.
void check_list_shape(const Node& node, const Attributes::Entry& entry) {
  const auto* literal = entry.second.as<Literal>();
  if (literal == nullptr || literal->type().size() == 0) return;
  const Ints& shape = literal->type().shape;
  const bool pairs = entry.first == "padding";
  if (pairs ? shape.size() == 2 && shape[1] == 2 : shape.size() <= 1) return;
  fail_at(node, ErrorKind::Invalid,
          fmt::format("{} must have shape {}, found {}", entry.first, pairs ? "[N, 2]" : "[N]", to_string(shape)));
}

// Null unless there is a dictionary, with an entry of this name and type.
template <typename T>
const T* entry_of(const Attributes* dictionary, std::string_view name) {
  const Attribute* found = dictionary != nullptr ? dictionary->find(name) : nullptr;
  return found != nullptr ? found->as<T>() : nullptr;
}

// Portable bytecode has no CHLO, so a ragged product arrives as a composite with six lists of dimensions. Its
// decomposition would multiply every row by every group's matrix.
void unwrap_ragged_dot(Node& node) {
  constexpr std::string_view kLists[] = {"lhs_batching_dimensions",    "rhs_batching_dimensions",
                                         "lhs_contracting_dimensions", "rhs_contracting_dimensions",
                                         "lhs_ragged_dimensions",      "rhs_group_dimensions"};
  const auto* name = entry_of<std::string>(&node.attributes, "name");
  if (name == nullptr || (*name != "chlo.ragged_dot" && *name != "canter.ragged_dot")) return;
  const auto* given = entry_of<Attributes>(&node.attributes, "composite_attributes");
  const auto* lists = entry_of<List>(given, "ragged_dot_dimension_numbers");
  if (lists == nullptr || lists->size() != std::size(kLists) || node.operands.size() != 3) return;
  Attributes dimensions;
  for (size_t i = 0; i < lists->size(); ++i) dimensions.set(kLists[i], (*lists)[i]);
  node.op = Op::RaggedDot;
  node.attributes = std::move(dimensions);
}

}  // namespace

std::optional<Op> resolve_op(std::string_view name, Attributes& attributes) {
  if (name.starts_with("stablehlo.")) {
    name.remove_prefix(name.find('.') + 1);
    return name.find('.') == std::string_view::npos ? find_op(name) : std::nullopt;
  }
  for (const auto& [other, op] : kOtherNames) {
    if (name == other) return op;
  }
  if (constexpr std::string_view kPrefix = "mhlo."; name.starts_with(kPrefix)) {  // It has ops of both dialects.
    const std::string base(name.substr(kPrefix.size()));
    const std::optional<Op> op = resolve_op("stablehlo." + base, attributes);
    return op ? op : find_op("chlo." + base);
  }
  if (resolve_global_op(name, attributes)) return Op::CustomCall;
  if (name == "interpreter.run_parallel") {
    attributes.set("call_target_name", std::string(name));
    attributes.set("has_side_effect", true);
    return Op::CustomCall;
  }
  if (name.starts_with("check.")) {
    attributes.set("call_target_name", std::string(name));
    attributes.set("has_side_effect", true);
    attributes.set("is_check_op", true);
    return Op::CustomCall;
  }
  if (constexpr std::string_view kPrefix = "chlo.broadcast_"; name.starts_with(kPrefix)) {
    const std::string base(name.substr(kPrefix.size()));
    const std::optional<Op> op = find_op(base) ? find_op(base) : find_op("chlo." + base);
    if (!op) return std::nullopt;
    attributes.set("op", std::string(info(*op).name));
    return Op::Broadcasting;
  }
  if (name.find('.') == std::string_view::npos || name.starts_with("canter.")) return std::nullopt;
  return find_op(name);
}

void normalize_attributes(Node& node) {
  if (node.op == Op::Composite) unwrap_ragged_dot(node);
  std::vector<Attributes::Entry>& entries = node.attributes.entries();
  if (info(node.op).attributes.empty() && entries.empty()) return;
  flatten_structs(node.attributes);
  if (const Attribute* segments = node.op == Op::ChloScan ? node.attributes.find("operandSegmentSizes") : nullptr) {
    const Ints sizes = as_ints(*segments).value_or(Ints());
    if (sizes.size() == 2) node.attributes.set("carries", sizes[1]);
  }
  if (node.op != Op::CustomCall) {
    std::erase_if(entries, [&](const Attributes::Entry& entry) {
      return find_attribute(node.op, entry.first) == nullptr && !is_hint(entry) && !is_sharding(node, entry);
    });
  }
  for (Attributes::Entry& entry : entries) {
    const AttributeInfo* row = find_attribute(node.op, entry.first);
    if (row == nullptr) continue;
    if (row->kind == AttributeKind::Ints) check_list_shape(node, entry);
    if (const char* expected = coerce(entry.second, row->kind)) {
      fail_at(node, ErrorKind::Invalid, fmt::format("the attribute {} must be {}", entry.first, expected));
    }
  }
  fill_defaults(node);
}

}  // namespace canter
