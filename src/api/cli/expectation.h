// What the check.* ops of StableHLO's test files ask for.
#pragma once

#include "compiler/graph/ir/graph.h"

namespace canter::cli {

bool is_check(const Node& node);

// Throws an error at the check's place unless the two values are as close as it requires.
void require_match(const Node& check, const Literal& actual, const Literal& expected);

}  // namespace canter::cli
