#include "compiler/gpu/scatter.h"

#include <algorithm>
#include <array>

#include "compiler/gpu/reductions.h"

namespace canter::gpu {

std::optional<Accumulation> find_accumulation(const kernel::Store& store) {
  constexpr std::array kOps = {Kind::Add,  Kind::Mul, Kind::Min, Kind::Max, Kind::UMin,
                               Kind::UMax, Kind::And, Kind::Or,  Kind::Xor};
  const Expr combined = store.value;
  if (std::ranges::count(kOps, combined->kind) == 0) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Expr old = combined[side];
    const Expr value = combined[1 - side];
    const bool is_old =
        old.is(Kind::Load) && LoadView(old).buffer == store.buffer && LoadView(old).index == store.index;
    if (is_old && !value->pinned) return Accumulation{combined->kind, old, value};
  }
  return std::nullopt;
}

void schedule_scatter(const kernel::Kernel& kernel, const Target& target, Job& job) {
  const kernel::Store store = lower_serially(kernel.stores)[0];
  const std::optional<Accumulation> sum = kernel.stores.size() == 1 ? find_accumulation(store) : std::nullopt;
  if (sum && sum->value->type == Scalar::I32 && sum->op != Kind::Mul)
    return add_atomic_scatter(kernel, sum->op, {store.buffer, store.index, sum->value, store.guard}, target, job);
  add_sorted_scatter(kernel, target, job);
}

}  // namespace canter::gpu
