// The reader of MLIR text, in the pretty and the generic form.
#pragma once

#include <string_view>

#include "compiler/graph/ir/graph.h"

namespace canter {

// Reads and verifies a module. Errors give places in the text. Afterwards each op has the place in the user's source
// that its loc(...) names, if there is one.
Module read_text(std::string_view data, std::string_view file_name);

}  // namespace canter
