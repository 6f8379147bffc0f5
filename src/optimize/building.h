// Pieces of graph that several rewrites build.
#pragma once

#include "ir/builder.h"

namespace canter {

Region copy_region(Builder& builder, const Region& region);

// Cuts `dimension` into parts of `length`, after filling it up with the scalar `filler`.
Value cut(Builder& builder, Value x, int64_t dimension, int64_t length, Value filler);

}  // namespace canter
