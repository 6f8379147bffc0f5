#include "ir/verify/rules.h"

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

void check_alias(const Node& node, const Attributes& alias) {
  const int64_t index = alias.integer("operand_index");
  require(node, index >= 0 && index < std::ssize(node.operands), "an alias names operand {} of {}", index,
          node.operands.size());
  const Type operand = member(node, node.operands[index].type(), alias.ints("operand_tuple_indices"));
  const Type result =
      member(node, node.types.size() == 1 ? node.type() : tuple_type(node.types), alias.ints("output_tuple_indices"));
  require(node, compatible(operand, result), "an alias joins a {} and a {}", operand, result);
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
  if (const List* aliases = list_of(node, "output_operand_aliases")) {
    for (const Attribute& alias : *aliases) check_alias(node, *alias.as<Attributes>());
  }
  return node.types;
}

}  // namespace canter::rules
