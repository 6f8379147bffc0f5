#include "optimize/building.h"

namespace canter {

Region copy_region(Builder& builder, const Region& region) {
  return builder.region(types_of(region.parameters), [&](Builder& inner, const Values& parameters) {
    return inner.inline_region(region, parameters);
  });
}

Value cut(Builder& builder, Value x, int64_t dimension, int64_t length, Value filler) {
  Ints shape = x.shape();
  Ints high(shape.size(), 0);
  high[dimension] = (length - shape[dimension] % length) % length;
  shape[dimension] = (shape[dimension] + high[dimension]) / length;
  shape.insert(shape.begin() + dimension + 1, length);
  return builder.reshape(builder.pad(x, filler, Ints(high.size(), 0), high), shape);
}

}  // namespace canter
