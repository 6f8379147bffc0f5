#include "compiler/kernel/demand.h"

#include <algorithm>
#include <set>

#include "compiler/kernel/index.h"
#include "compiler/kernel/kernel.h"
#include "support/dtype.h"

namespace canter::kernel {

Expr Limit::digit(Expr place) const { return floor_mod(floor_div(place, stride), extent); }

Limits Demand::limits_of(int buffer, Scalar type) const {
  Limits limits;
  for (const Limit& limit : buffer < std::ssize(outputs) ? outputs[buffer] : Limits()) {
    if (limit.stride % bytes_of(type) == 0)
      limits.push_back({limit.stride / bytes_of(type), limit.extent, limit.entry});
  }
  return limits;
}

Expr Demand::length(Pool& pool, const Limit& limit) const {
  return to_index(load(table, Scalar::I32, table_size, pool.index(limit.entry)), true, 0, limit.extent);
}

// A stride can only be the factor of one of the place's terms, times what the digit divides that term by.
std::optional<int64_t> stride_of_digit(Expr place, Expr digit, int64_t extent) {
  if ((digit->vars & ~place->vars).any() || digit->vars.none()) return std::nullopt;
  std::set<int64_t> divisors = {1};
  for (Expr node : post_order({digit})) {
    if (node.is(Kind::FloorDiv)) divisors.insert(node->imm);
  }
  for (const auto& [atom, factor] : Linear(place).terms) {
    if (factor <= 0 || (atom->vars & digit->vars).none()) continue;
    for (const int64_t divisor : divisors) {
      if (divisor <= place->hi / factor && Limit{factor * divisor, extent}.digit(place) == digit)
        return factor * divisor;
    }
  }
  return std::nullopt;
}

Limits limits_along(const Kernel& kernel, const Exprs& vars) {
  if (kernel.demand.is_whole()) return {};
  const Ints extents = extents_of(vars);
  const Expr position = flatten(*kernel.pool, vars, extents);
  std::optional<Limits> common;
  for (const Store& store : kernel.stores) {
    Limits found;
    for (const Limit& limit : kernel.demand.limits_of(store.buffer, store.value->type)) {
      const std::optional<int64_t> stride = stride_of_digit(position, limit.digit(store.index), limit.extent);
      const Limit moved = {stride.value_or(0), limit.extent, limit.entry};
      if (stride && (!common || std::ranges::count(*common, moved) > 0)) found.push_back(moved);
    }
    common = found;
  }
  Limits limits = common.value_or(Limits());
  std::ranges::sort(limits);
  Limits nested;
  for (const Limit& limit : limits) {
    const int64_t span = nested.empty() ? 1 : nested.back().stride * nested.back().extent;
    if (limit.stride % span == 0 && product(extents) % (limit.stride * limit.extent) == 0) nested.push_back(limit);
  }
  return nested;
}

}  // namespace canter::kernel
