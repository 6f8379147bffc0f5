// Reading programs.
#pragma once

#include <string_view>

#include "ir/graph.h"

namespace canter {

// Reads MLIR text or bytecode and verifies it. `file_name` is for messages. The module does not refer to `data`.
Module read_module(std::string_view data, std::string_view file_name);

}  // namespace canter
