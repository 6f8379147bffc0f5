// The reader of StableHLO's portable bytecode.
#pragma once

#include <string>
#include <string_view>

#include "compiler/graph/ir/graph.h"

namespace canter {

bool is_bytecode(std::string_view data);

// Reads and verifies a module, or the one that it is an envelope for.
Module read_bytecode(std::string_view data, std::string_view file_name);

// An envelope is a portable module whose only op is a custom call to "canter.envelope". That carries the real module as
// JAX has it, and so spares jaxlib converting it. This tells whether one in that form can be read.
bool can_read_unconverted(std::string_view data);

// The module that `data` carries if it is an envelope, and otherwise `data`.
std::string without_envelope(std::string_view data);

}  // namespace canter
