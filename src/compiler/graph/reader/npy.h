// NumPy's .npy files.
#pragma once

#include <string>
#include <string_view>

#include "compiler/graph/ir/literal.h"

namespace canter {

// Reads a file of any version, byte order and element order. NumPy saves the types that it lacks, such as bf16, as raw
// bytes; those are taken to be `raw_type` if they have its width.
Literal read_npy(std::string_view data, DType raw_type);

std::string write_npy(const Literal& literal);

}  // namespace canter
