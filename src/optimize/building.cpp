#include "optimize/building.h"

namespace canter {

Region copy_region(Builder& builder, const Region& region) {
  return builder.region(types_of(region.parameters), [&](Builder& inner, const Values& parameters) {
    return inner.inline_region(region, parameters);
  });
}

Value apply_to_tensors(Builder& builder, const Region& region, Value a, Value b) {
  auto argument = [&](Value value) {
    return value == region.parameters[0] ? a : (value == region.parameters[1] ? b : Value());
  };
  if (region.nodes.empty()) return argument(region.results[0]);
  const Node& node = *region.results[0].node;
  if (info(node.op).kind != OpKind::Elementwise || node.operands.size() != 2 || node.op == Op::Compare) return {};
  const Value first = argument(node.operands[0]);
  const Value second = argument(node.operands[1]);
  return first && second ? builder.binary(node.op, first, second) : Value();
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
