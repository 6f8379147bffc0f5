#include "compiler/gpu/online_softmax.h"

#include <limits>
#include <numbers>

#include "compiler/emit/spirv/expand.h"

namespace canter::gpu::softmax {
namespace {

using Limits = std::numeric_limits<float>;

Expr finite(Expr maximum) {
  return drivers_own(Kind::Min, {greater(maximum, maximum.like(Limits::lowest())), maximum.like(Limits::max())});
}

}  // namespace

Expr greater(Expr a, Expr b) { return drivers_own(Kind::Max, {a, b}); }

Expr weight(Expr score, Expr maximum) {
  return drivers_own(Kind::Scale, {(score - finite(maximum)) * score.like(std::numbers::log2e)});
}

Expr decay(Expr old_maximum, Expr maximum) { return weight(finite(old_maximum), maximum); }

Totals finished(Expr maximum, Expr sum) {
  const Expr nan = sum.like(Limits::quiet_NaN());
  return {select(is_nan(sum), nan, maximum), select(equal(maximum, sum.like(Limits::infinity())), nan, sum)};
}

}  // namespace canter::gpu::softmax
