// Elementwise ops need no masks. But a softmax along a padded dimension is masked only once, at its scores: its
// weights are then 0 in the padding, and it keeps the form in which attention is recognised.
#include "compiler/graph/pad/padder.h"

namespace canter::pad {
namespace {

using Fill = Dim::Fill;

constexpr int kLongestFormula = 10;

// Whether `value` is a formula of the reduction of `x` by `op`.
bool is_made_from_total(Value value, Op op, Value x, int depth = kLongestFormula) {
  const Node& node = *value.node;
  if (node.op == Op::Reduce) {
    const Value reduced = node.operands[0];
    const bool widens = reduced.node->op == Op::Convert && reduced.node->operands[0] == x;
    return combiner_op(node.regions[0]) == op && (reduced == x || widens);
  }
  const bool reshapes = node.op == Op::DynamicBroadcastInDim || node.op == Op::DynamicReshape;
  if (depth == 0 || (info(node.op).kind == OpKind::Other && !reshapes)) return false;
  return std::ranges::any_of(node.operands,
                             [&](Value operand) { return is_made_from_total(operand, op, x, depth - 1); });
}

bool is_zero(Value value) {
  while (value.node->op == Op::BroadcastInDim || value.node->op == Op::DynamicBroadcastInDim) {
    value = value.node->operands[0];
  }
  const Literal* literal = constant_of(value);
  return literal != nullptr && is_float(value.dtype()) && literal->is_splat() && literal->real(0) == 0;
}

Fill fill_along(const Node& node, const Paddeds& x, int64_t axis) {
  if (!is_float(node.type().dtype) || bit_width(node.type().dtype) < 16) return Fill::Anything;
  const auto fill = [&](size_t i) { return x[i].dims[axis].fill; };
  // Where a row's total would make the padding NaN, it makes the row NaN as well.
  const auto is_normalised = [&](size_t i, Fill before, Op total) {
    return fill(i) == before && x[1 - i].dims[axis].is_uniform &&
           is_made_from_total(node.operands[1 - i], total, node.operands[i]);
  };
  const auto zero_if = [](bool holds) { return holds ? Fill::Zero : Fill::Anything; };
  switch (node.op) {
    case Op::Convert: return fill(0);
    case Op::Subtract: return is_normalised(0, Fill::MinusInfinity, Op::Maximum) ? Fill::MinusInfinity : Fill::Anything;
    case Op::Exponential: return zero_if(fill(0) == Fill::MinusInfinity);
    case Op::Divide: return zero_if(is_normalised(0, Fill::Zero, Op::Add));
    case Op::Multiply: return zero_if(is_normalised(0, Fill::Zero, Op::Add) || is_normalised(1, Fill::Zero, Op::Add));
    case Op::Select:
      return zero_if(x.size() == 3 && ((fill(1) == Fill::Zero && is_zero(node.operands[2])) ||
                                       (fill(2) == Fill::Zero && is_zero(node.operands[1]))));
    default: return Fill::Anything;
  }
}

}  // namespace

Padded pad_elementwise(Padder& padder) {
  const Node& node = padder.old;
  Paddeds inputs = padder.operands(0, node.operands.size());
  const int64_t rank = std::ranges::max(inputs, {}, &Padded::rank).rank();
  // Select and clamp may have scalars.
  Paddeds whole;
  std::ranges::copy_if(inputs, std::back_inserter(whole), [&](const Padded& x) { return x.rank() == rank; });
  Dims dims = padder.unify(whole);
  auto next = whole.begin();
  for (Padded& x : inputs) x = x.rank() == rank ? *next++ : x;
  for (int64_t axis = 0; axis < rank; ++axis) dims[axis].fill = fill_along(node, whole, axis);

  if (node.op == Op::BitcastConvert && node.type().rank() != rank) {
    const int from = bit_width(inputs[0].dtype());
    const int to = bit_width(node.type().dtype);
    if (from < to) inputs[0] = padder.conform(inputs[0], rank - 1, Dim(to / from));
    dims.resize(node.type().rank(), Dim(from / to));
  }
  return padder.again(inputs, {dims})[0];
}

}  // namespace canter::pad
