#include "compiler/graph/optimize/combiners.h"

#include <cmath>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/legalize/formula.h"

namespace canter {
namespace {

constexpr int64_t kFewUpdates = 16;

}  // namespace

Literal identity_of(Op op, DType dtype) {
  const Type scalar(dtype, {});
  if (op == Op::Add || op == Op::Or || op == Op::Xor) return Literal::splat(scalar, -0.0);
  if (op == Op::Multiply) return Literal::splat(scalar, 1);
  if (is_float(dtype)) return Literal::splat(scalar, op == Op::Maximum ? -INFINITY : INFINITY);
  const uint64_t ones = ~uint64_t{0} >> (64 - bit_width(dtype));
  const uint64_t lowest = is_signed(dtype) ? ones / 2 + 1 : 0;
  if (op == Op::And) return Literal::splat_bits(scalar, ones);
  return Literal::splat_bits(scalar, op == Op::Maximum ? lowest : ones ^ lowest);
}

bool is_identity(Op op, Value scalar) {
  const Literal* literal = constant_of(scalar);
  if (literal == nullptr) return false;
  if (op == Op::Add) return literal->real(0) == 0;
  const Literal identity = identity_of(op, scalar.dtype());
  // A float type with no infinity has no identity for a maximum.
  return is_float(scalar.dtype()) ? literal->real(0) == identity.real(0) : literal->integer(0) == identity.integer(0);
}

bool may_repeat(Op op, Value init) {
  return op == Op::Maximum || op == Op::Minimum || op == Op::And || op == Op::Or || is_identity(op, init);
}

bool is_associative_formula(const Node& reduction) {
  const Region& region = reduction.regions[0];
  const Literal* first_init = constant_of(reduction.operands[reduction.types.size()]);
  return combiner_op(region) == Op::Parameter && is_formula(region) && first_init != nullptr &&
         std::isinf(first_init->real(0));
}

int64_t window_count(const Node& scatter) {
  const Ints& updates = scatter.operands.back().shape();
  return product(pick(updates, other_dimensions(std::ssize(updates), scatter.attributes.ints("update_window_dims"))));
}

bool may_pile_up(const Node& scatter) {
  const int64_t batches = product(pick(scatter.type().shape, scatter.attributes.ints("input_batching_dims")));
  return !scatter.attributes.flag("unique_indices") && window_count(scatter) > kFewUpdates * batches;
}

}  // namespace canter
