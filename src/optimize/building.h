// Pieces of graph that several rewrites build.
#pragma once

#include "ir/builder.h"

namespace canter {

Region copy_region(Builder& builder, const Region& region);

// A scalar region on whole tensors, if it is one elementwise op on its two parameters or returns one of them.
// Otherwise null.
Value apply_to_tensors(Builder& builder, const Region& region, Value a, Value b);

// Cuts `dimension` into parts of `length`, after filling it up with the scalar `filler`.
Value cut(Builder& builder, Value x, int64_t dimension, int64_t length, Value filler);

}  // namespace canter
