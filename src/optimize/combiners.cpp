#include "optimize/combiners.h"

#include <cmath>

#include "ir/dimensions.h"
#include "passes/formula.h"

namespace canter {
namespace {

constexpr int64_t kFewUpdates = 16;

}  // namespace

bool is_identity(Op op, Value scalar) {
  const Literal* literal = constant_of(scalar);
  if (literal == nullptr) return false;
  const double value = literal->real(0);
  const DType dtype = scalar.dtype();
  if (op == Op::Add || op == Op::Or || op == Op::Xor) return value == 0;
  if (op == Op::Multiply) return value == 1;
  if (is_float(dtype)) return value == (op == Op::Maximum ? -INFINITY : INFINITY);
  const uint64_t ones = ~uint64_t{0} >> (64 - bit_width(dtype));
  const uint64_t bits = literal->bits(0) & ones;
  if (op == Op::And) return bits == ones;
  const uint64_t lowest = is_signed(dtype) ? ones / 2 + 1 : 0;
  return bits == (op == Op::Maximum ? lowest : ones ^ lowest);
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
