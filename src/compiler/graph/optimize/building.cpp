#include "compiler/graph/optimize/building.h"

namespace canter {

Region copy_region(Builder& builder, const Region& region) {
  return builder.region(types_of(region.parameters), [&](Builder& inner, const Values& parameters) {
    return inner.inline_region(region, parameters);
  });
}

std::unordered_map<Value, int, ValueHash> count_uses(const Region& body) {
  std::unordered_map<Value, int, ValueHash> uses;
  const auto count = [&](const Values& values) {
    for (Value value : values) ++uses[value];
  };
  count(body.results);
  walk(body, [&](const Node& node) {
    count(node.operands);
    for (const Region& region : node.regions) count(region.results);
  });
  return uses;
}

Value repeated_scalar(Builder& builder, Value value) {
  const Node& node = *value.node;
  const bool repeats = node.op == Op::BroadcastInDim && node.operands[0].type().size() == 1;
  return repeats ? builder.reshape(node.operands[0], {}) : Value();
}

Value pad_along(Builder& builder, Value x, Value filler, int64_t dimension, int64_t low, int64_t high) {
  Ints lows(x.shape().size(), 0);
  Ints highs = lows;
  lows[dimension] = low;
  highs[dimension] = high;
  return builder.pad(x, filler, lows, highs);
}

Value cut(Builder& builder, Value x, int64_t dimension, int64_t length, Value filler) {
  Ints shape = x.shape();
  const int64_t missing = (length - shape[dimension] % length) % length;
  shape[dimension] = (shape[dimension] + missing) / length;
  shape.insert(shape.begin() + dimension + 1, length);
  return builder.reshape(pad_along(builder, x, filler, dimension, 0, missing), shape);
}

}  // namespace canter
