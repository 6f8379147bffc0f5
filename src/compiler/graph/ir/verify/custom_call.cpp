#include <set>

#include "compiler/graph/ir/verify/rules.h"

namespace canter::rules {
namespace {

using List = std::vector<Attribute>;

const List* list_of(const Node& node, const char* name) {
  const Attribute* given = node.attributes.find(name);
  return given != nullptr ? given->as<List>() : nullptr;
}

void check_layouts(const Node& node, const char* name, const Types& types) {
  const List* layouts = list_of(node, name);
  const size_t count = layouts != nullptr ? layouts->size() : 0;
  require(node, count == types.size(), "{} must have an entry for each of {}, found {}", name, types, count);
  for (size_t i = 0; i < count; ++i) {
    const Ints& layout = *(*layouts)[i].as<Ints>();
    require(node, !types[i].tuple && std::ssize(layout) == types[i].rank(), "the layout {} does not fit {}", layout,
            types[i]);
    require_distinct(node, name, layout, types[i].rank());
  }
}

Type member(const Node& node, Type type, const Ints& path) {
  for (int64_t index : path) {
    require(node, type.tuple && index >= 0 && index < std::ssize(*type.tuple), "an alias names member {} of {}", index,
            type);
    type = Type((*type.tuple)[index]);
  }
  return type;
}

Type aliased_type(const Node& node, const Attributes& alias) {
  const int64_t index = alias.integer("operand_index");
  require(node, index >= 0 && index < std::ssize(node.operands), "an alias names operand {} of {}", index,
          node.operands.size());
  const Type operand = member(node, node.operands[index].type(), alias.ints("operand_tuple_indices"));
  Type result =
      member(node, node.types.size() == 1 ? node.type() : tuple_type(node.types), alias.ints("output_tuple_indices"));
  require(node, compatible(operand, result), "an alias joins a {} and a {}", operand, result);
  return result;
}

int64_t count_buffers(const Types& types) {
  int64_t count = 0;
  for (const Type& type : types) count += type.tuple ? count_buffers(*type.tuple) : type.is_buffer ? 1 : 0;
  return count;
}

// Each buffer that a call returns is one that it was given.
void check_aliases(const Node& node, const List& aliases) {
  std::set<Ints> operands;
  std::set<Ints> results;
  for (const Attribute& item : aliases) {
    const Attributes& alias = *item.as<Attributes>();
    if (!aliased_type(node, alias).is_buffer) continue;
    const bool is_new =
        operands.insert(concatenated({alias.integer("operand_index")}, alias.ints("operand_tuple_indices"))).second;
    require(node, is_new && results.insert(alias.ints("output_tuple_indices")).second,
            "a buffer must be in only one alias");
  }
  require(node, count_buffers(node.types) == std::ssize(results), "each buffer in {} must alias an operand",
          node.types);
}

// The calls that make and end buffers.
std::optional<Type> buffer_call_result(const Node& node) {
  const std::string& target = node.attributes.text("call_target_name");
  if (target != "CreateBuffer" && target != "Pin" && target != "Unpin") return std::nullopt;
  const bool ends = target == "Unpin";
  const size_t operands = target == "CreateBuffer" ? 0 : 1;
  require(
      node,
      node.types.size() == 1 && node.operands.size() == operands && list_of(node, "output_operand_aliases") == nullptr,
      "{} takes {} operands, and has one result and no aliases", target, operands);
  Type type = operands == 0 ? node.type() : node.operands[0].type();
  require(node, type.dtype != DType::Token && (operands == 0 || type.is_buffer == ends), "{} is not defined for {}",
          target, type);
  type.is_buffer = !ends;
  return type;
}

}  // namespace

Types custom_call(const Node& node) {
  constexpr int64_t kTypedFfi = 4;
  const int64_t version = node.attributes.integer("api_version");
  require(node, version >= 0 && version <= kTypedFfi, "api_version must be 0 to 4, found {}", version);
  if (const Attribute* config = node.attributes.find("backend_config"); config != nullptr && *config != Attribute("")) {
    require(node, version == kTypedFfi ? config->as<Attributes>() != nullptr : config->as<std::string>() != nullptr,
            "backend_config must be a dictionary with api_version 4, and otherwise a string");
  }
  if (list_of(node, "operand_layouts") != nullptr || list_of(node, "result_layouts") != nullptr) {
    check_layouts(node, "operand_layouts", types_of(node.operands));
    check_layouts(node, "result_layouts",
                  node.types.size() == 1 && node.type().tuple ? *node.type().tuple : node.types);
  }
  if (const std::optional<Type> result = buffer_call_result(node)) return {*result};
  const List* aliases = list_of(node, "output_operand_aliases");
  check_aliases(node, aliases != nullptr ? *aliases : List());
  return node.types;
}

}  // namespace canter::rules
