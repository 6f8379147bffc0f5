#include <algorithm>
#include <limits>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"
#include "support/parts.h"

namespace canter {
namespace {

constexpr int64_t kPartPoints = 4096;  // About how many elements a part combines.
constexpr int64_t kRowsSideBySide = 16;

// How many of a dimension's `extent` steps go in a part, if each step is `points` elements.
int64_t steps_in_part(int64_t extent, int64_t points) {
  return part_length(extent, std::max<int64_t>(kPartPoints / points, 1));
}

// The same dimensions after `dimension` was cut; it becomes its inner half.
Ints after_cut(Ints dimensions, int64_t dimension) {
  for (int64_t& other : dimensions) other += other >= dimension ? 1 : 0;
  return dimensions;
}

std::optional<Values> split_reduce(Builder& builder, const Node& node) {
  const Op op = combiner_op(node.regions[0]);
  const Value x = node.operands[0];
  Ints dimensions = node.attributes.ints("dimensions");
  const int64_t points = product(pick(x.shape(), dimensions));
  if (op == Op::Parameter || points < 4 * kPartPoints) return std::nullopt;
  const bool by_rows = contains(dimensions, x.type().rank() - 1) && node.type().size() >= 8;
  if (by_rows && points < 256 * kPartPoints) return std::nullopt;

  std::ranges::sort(dimensions);
  // Short outer dimensions are left whole to the second stage.
  Ints second;
  int64_t inner = points / x.shape()[dimensions[0]];
  while (inner > 4 * kPartPoints && points / inner < 16) {
    second.push_back(dimensions[0]);
    dimensions.erase(dimensions.begin());
    inner /= x.shape()[dimensions[0]];
  }
  const int64_t dimension = dimensions[0];
  second.push_back(dimension);
  const bool repeats = op == Op::Maximum || op == Op::Minimum || op == Op::And || op == Op::Or;
  const Value identity = repeats ? node.operands[1] : builder.splat({x.dtype(), {}}, op == Op::Multiply ? 1 : -0.0);
  Value parts = cut(builder, x, dimension, steps_in_part(x.shape()[dimension], inner), identity);
  const Ints first = after_cut(dimensions, dimension);

  // Rows that are too short for vectors are taken several at a time, side by side.
  const int64_t row = product(Ints(x.shape().begin() + dimension + 1, x.shape().end()));
  if (dimensions.size() == 1 && row > 1 && row < 2 * kRowsSideBySide && row % kRowsSideBySide != 0) {
    const int64_t runs = steps_in_part((x.shape()[dimension] + kRowsSideBySide - 1) / kRowsSideBySide, kRowsSideBySide);
    parts = cut(builder, cut(builder, x, dimension, runs * kRowsSideBySide, identity), dimension + 1, kRowsSideBySide,
                identity);
    second.push_back(dimension + 1);
  }
  const Value partial = materialize(builder, builder.reduce(op, parts, identity, first));
  return Values{builder.reduce(op, partial, node.operands[1], second)};
}

// The outer half of a contracting dimension becomes a batch dimension, which is then summed.
std::optional<Values> split_dot(Builder& builder, const Node& node) {
  const Ints& contracting = node.attributes.ints("lhs_contracting_dimensions");
  const int64_t points = product(pick(node.operands[0].shape(), contracting));
  if (points < 4 * kPartPoints || node.type().size() > 1024) return std::nullopt;
  const int64_t extent = node.operands[0].shape()[contracting[0]];
  const int64_t length = steps_in_part(extent, points / extent);
  if (extent == 1 || (extent % length != 0 && node.type().size() > 64)) return std::nullopt;

  const Value zero = builder.splat({node.type().dtype, {}}, 0);
  const Value filler = builder.splat({node.operands[0].dtype(), {}}, 0);
  Values operands;
  Attributes attributes = node.attributes;
  for (const std::string side : {"lhs", "rhs"}) {
    const Ints& summed = node.attributes.ints(side + "_contracting_dimensions");
    operands.push_back(cut(builder, node.operands[operands.size()], summed[0], length, filler));
    attributes.set(side + "_contracting_dimensions", after_cut(summed, summed[0]));
    attributes.set(
        side + "_batching_dimensions",
        concatenated({summed[0]}, after_cut(node.attributes.ints(side + "_batching_dimensions"), summed[0])));
  }
  const Type type(node.type().dtype, concatenated({(extent + length - 1) / length}, node.type().shape));
  return Values{
      builder.reduce(Op::Add, materialize(builder, builder.op(Op::DotGeneral, operands, type, attributes)), zero, {0})};
}

}  // namespace

void split_reductions(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op == Op::Reduce) return split_reduce(builder, node);
    return node.op == Op::DotGeneral ? split_dot(builder, node) : std::nullopt;
  });
}

}  // namespace canter
