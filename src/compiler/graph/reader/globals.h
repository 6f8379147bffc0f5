// The ml_program dialect's globals. A module lists them in an attribute, and their loads and stores are custom calls.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/graph/ir/graph.h"

namespace canter {

// Each has the attribute "global", with the name.
constexpr std::string_view kGlobalLoad = "ml_program.global_load";
constexpr std::string_view kGlobalStore = "ml_program.global_store";

struct Global {
  std::string name;
  Type type;
  bool is_mutable = false;
  bool is_external = false;      // Its value is in another file.
  std::optional<Literal> value;  // Without one, or another file, it starts as zeros.
};

// Takes the attributes of an ml_program.global op.
void add_global(Module& module, Attributes attributes);

std::vector<Global> globals_of(const Module& module);

// Makes the attributes those of the custom call for the op `name`, if that is a load or a store.
bool resolve_global_op(std::string_view name, Attributes& attributes);

}  // namespace canter
