// Reading programs.
#pragma once

#include <array>
#include <string_view>

#include "compiler/graph/ir/graph.h"

namespace canter {

// The newest StableHLO whose bytecode we read.
constexpr std::array<int, 3> kNewestStablehlo = {1, 20, 0};

// Reads MLIR text or bytecode and verifies it. `file_name` is for messages. The module does not refer to `data`.
Module read_module(std::string_view data, std::string_view file_name);

// The names of the functions that the source does not mark as private.
std::vector<std::string> public_functions(const Module& module);

// A type as MLIR spells it.
Type read_type(std::string_view text);

// A tensor from one element, or from all of them in row-major order with commas between.
Literal read_elements(std::string_view text, const Type& type);

}  // namespace canter
