// The reader of StableHLO's portable bytecode.
#pragma once

#include <string_view>

#include "compiler/graph/ir/graph.h"

namespace canter {

bool is_bytecode(std::string_view data);

// Reads and verifies a module.
Module read_bytecode(std::string_view data, std::string_view file_name);

}  // namespace canter
