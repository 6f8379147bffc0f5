#include "compiler/graph/reader/globals.h"

#include <set>

#include "compiler/graph/reader/common.h"

namespace canter {
namespace {

constexpr std::string_view kGlobals = "canter.globals";

Global global_from(const Attributes& attributes) {
  Global global = {.name = attributes.text("sym_name")};
  const Attribute* declared = attributes.find("type");
  const Type* type = declared != nullptr ? declared->as<Type>() : nullptr;
  if (type == nullptr || type->tuple || type->dtype == DType::Token || type->is_buffer || !type->is_static()) {
    fail(ErrorKind::Unsupported, "the global @{} must be a tensor with a static shape", global.name);
  }
  global.type = *type;
  const Attribute* is_mutable = attributes.find("is_mutable");  // A unit attribute is true by being there.
  global.is_mutable = is_mutable != nullptr && (is_mutable->as<bool>() == nullptr || *is_mutable->as<bool>());
  const Attribute* value = attributes.find("value");
  global.is_external = value != nullptr && value->as<Literal>() == nullptr;
  if (value != nullptr && !global.is_external) global.value = *value->as<Literal>();
  if (global.value && global.value->type() != global.type) {
    fail(ErrorKind::Invalid, "the global @{} is a {}, but its value is a {}", global.name, to_string(global.type),
         to_string(global.value->type()));
  }
  return global;
}

}  // namespace

void add_global(Module& module, Attributes attributes) {
  global_from(attributes);
  append_to_module_list(module, kGlobals, std::move(attributes));
}

std::vector<Global> globals_of(const Module& module) {
  std::vector<Global> globals;
  std::set<std::string> names;
  for (const Attribute& item : module_list(module, kGlobals)) {
    if (item.as<Attributes>() == nullptr) continue;
    const std::string& name = globals.emplace_back(global_from(*item.as<Attributes>())).name;
    if (!names.insert(name).second) fail(ErrorKind::Invalid, "the global @{} is defined twice", name);
  }
  return globals;
}

bool resolve_global_op(std::string_view name, Attributes& attributes) {
  if (name != kGlobalLoad && name != kGlobalStore && name != "ml_program.global_load_const") return false;
  attributes.set("call_target_name", std::string(name == kGlobalStore ? kGlobalStore : kGlobalLoad));
  attributes.set("has_side_effect", true);
  return true;
}

}  // namespace canter
