// Pieces of graph that several rewrites build.
#pragma once

#include <unordered_map>

#include "compiler/graph/ir/builder.h"

namespace canter {

Region copy_region(Builder& builder, const Region& region);

inline Value materialize(Builder& builder, Value value) { return builder.op(Op::Materialize, {value}, value.type()); }
inline Value undefined(Builder& builder, const Type& type) { return builder.op(Op::Undefined, {}, type); }

// How often each value in `body` is an operand or a region's result, at any depth. Unused values are left out.
std::unordered_map<Value, int, ValueHash> count_uses(const Region& body);

// The scalar that a value repeats, if it is a broadcast of one.
Value repeated_scalar(Builder& builder, Value value);

// Pads one dimension with the scalar `filler`. A negative amount cuts.
Value pad_along(Builder& builder, Value x, Value filler, int64_t dimension, int64_t low, int64_t high);

// Cuts `dimension` into parts of `length`, after filling it up with the scalar `filler`.
Value cut(Builder& builder, Value x, int64_t dimension, int64_t length, Value filler);

}  // namespace canter
