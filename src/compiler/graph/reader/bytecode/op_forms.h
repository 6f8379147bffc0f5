// How each versioned op is laid out in bytecode.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "compiler/graph/ir/op.h"
#include "compiler/graph/reader/bytecode/container.h"

namespace canter::bytecode {

struct OpForm {
  enum class Role : uint8_t { Unknown, Node, Module, Function, Return, Mesh, Global };

  Role role = Role::Unknown;
  Op op = Op::Parameter;                     // For Role::Node.
  std::vector<std::string_view> properties;  // The attributes that it stores, in order; an optional one ends in "?".
  std::string_view global_op;                // The full name of a load or a store.
};

OpForm form_of(const OpName& name);
OpForm unconverted_form(const OpName& name);

}  // namespace canter::bytecode
