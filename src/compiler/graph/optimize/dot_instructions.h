// Which contractions are left to a target's dot instructions.
#pragma once

#include <optional>

#include "compiler/graph/ir/builder.h"
#include "compiler/target/target.h"

namespace canter {

// Among the attributes of a Convolution of I16s: those would hold 16 times their values, and its sums 4 times theirs.
constexpr const char* kHasHeadroom = "has_headroom";

// The target's instructions that would pay for a contraction of this shape. Those that sum the most at once come first.
std::vector<DotInstruction> dots_for(const Node& contraction, const Target& target);

// The contraction with operands and sums in the types of a dot instruction, if the target has one that suits it.
std::optional<Values> with_dot_instruction(Builder& builder, const Node& contraction, const Target& target);

}  // namespace canter
