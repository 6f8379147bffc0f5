// Regions of scalar elementwise ops, which can be applied to whole tensors.
#pragma once

#include "compiler/graph/ir/builder.h"

namespace canter {

bool is_formula(const Region& region);

// The formula's results for each element of the arguments, which have one shape.
Values apply_to_tensors(Builder& builder, const Region& formula, const Values& arguments);

}  // namespace canter
