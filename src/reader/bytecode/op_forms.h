// How each versioned op is laid out in bytecode.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/op.h"
#include "reader/bytecode/container.h"

namespace canter::bytecode {

struct OpForm {
  enum class Role : uint8_t { Unknown, Node, Module, Function, Return, Mesh };

  Role role = Role::Unknown;
  Op op = Op::Parameter;                     // For Role::Node.
  std::vector<std::string_view> properties;  // The attributes that a VHLO op stores, in order.
};

OpForm form_of(const OpName& name);

}  // namespace canter::bytecode
