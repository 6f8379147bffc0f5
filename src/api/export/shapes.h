// What `--shapes` says of a function's arguments, and the buckets that its ranges are compiled in.
#pragma once

#include <string_view>

#include "compiler/graph/ir/graph.h"
#include "support/size.h"

namespace canter::bundler {

struct Shapes {
  // For each parameter, a Type or a Literal to build in. A size that varies is kDynamic. A scalar that has a formula is
  // built in too, as that size.
  std::vector<Attribute> arguments;
  std::vector<std::vector<std::string>> formulas;  // For each size of each; empty for a fixed one.
  Symbols symbols;                                 // Sorted by name.
};

// Reads "2x3xf32,i64=4" or "[batch=1..8]x[length=1..512]xi32,[batch]x[2*length]xf32,i64=[batch]".
Shapes read_shapes(std::string_view text);

// The same text for parameters whose every dynamic size has a bound, or nothing if there are others or none.
std::optional<std::string> shapes_from_bounds(const std::vector<Type>& parameters);

using Bucket = std::vector<Range>;  // A part of each symbol's range.

// They cover the ranges, with the largest first. Without symbols there is one.
std::vector<Bucket> buckets_of(const Symbols& symbols);

}  // namespace canter::bundler
