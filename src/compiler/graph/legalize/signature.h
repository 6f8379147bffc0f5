// Passing one value as several, across the edges of ops, regions and functions.
#pragma once

#include "compiler/graph/ir/builder.h"

namespace canter {

// How values of some types are taken apart and put back together.
struct Splitting {
  bool (*applies)(const Type& type);
  std::vector<Type> (*part_types)(const Type& type);
  Values (*split)(Builder& builder, Value whole);
  Value (*join)(Builder& builder, const Type& type, const Values& parts);
};

// Whether an operand or a result of the node has such a type.
bool touches(const Node& node, bool (*applies)(const Type&));

// Builds the same op over the parts of its operands, results and regions, and returns its results joined again.
// Uses of the regions' old parameters are put right by the next rewrite().
Values split_signature(Builder& builder, Node& node, const Splitting& splitting);

// The same for a function's parameters and results.
void split_signature(Module& module, Function& function, const Splitting& splitting);

}  // namespace canter
