#include "compiler/cpu/live_rows.h"

#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {

using kernel::Expr;
using kernel::Kind;
using kernel::Scalar;

LiveRows::LiveRows(const kernel::Kernel& kernel, const kernel::Exprs& vars, bool closes_gaps)
    : points_(product(kernel::extents_of(vars))), count_(kernel.pool->index(points_)) {
  if (kernel.demand.is_whole() || points_ > INT32_MAX / 2) return;
  Expr live = kernel.pool->constant(Scalar::I32, 1);
  int64_t unlimited = points_;
  for (const kernel::Limit& limit : limits_along(kernel, vars)) {
    const int64_t whole = limit.stride * limit.extent;
    if (whole < points_ && !closes_gaps) continue;
    const Expr length = from_index(kernel.demand.length(*kernel.pool, limit), Scalar::I32);
    if (whole < points_) gaps_.push_back({binary(Kind::Max, length * limit.stride, length.like(1)), whole});
    live = live * length;
    unlimited /= limit.extent;
  }
  if (unlimited < points_) count_ = known_index(live * unlimited, points_ + 1);
}

Expr LiveRows::position(Expr row) const {
  row = kernel::min_index(row, kernel::max_index(count_ - 1, row.like(0)));
  if (gaps_.empty()) return row;
  Expr place = from_index(row, Scalar::I32);
  for (const auto& [live, whole] : gaps_)
    place = place + binary(Kind::UDiv, place, live) * (live.like_bits(whole) - live);
  return known_index(place, points_);
}

}  // namespace canter::cpu
