// Scatters, whose updates must be made in order.
//
//   parallel for each block of the operand's leading axes:   // Its rows stay in cache while they are updated.
//     for each update, in order:
//       if its indices are in range:  update its window in each row of the block
#include <algorithm>

#include "compiler/cpu/schedule.h"
#include "compiler/kernel/index.h"
#include "support/parts.h"

namespace canter::cpu {
namespace {

using kernel::Axis;
using kernel::Kernel;
using Order = Axis::Order;

constexpr int64_t kBlockBytes = 32 << 10;

// Whether one step of the axis moves further than any index can.
bool leads_in_memory(const Axis& axis, Expr index) {
  const int64_t stride = stride_of(index, axis.var).value_or(0);
  const kernel::Linear sum(index);
  const auto is_further = [&](const kernel::Linear::Term& term) {
    return !term.atom.is(Kind::Var) && term.factor >= stride;
  };
  return axis.order == Order::Parallel && stride > 1 && std::ranges::none_of(sum.terms, is_further);
}

Exprs conjuncts_of(Expr condition) {
  return kernel::post_order({condition}, [](Expr node) { return node.is(Kind::And); });
}

// The integer from memory, if the test is that it lies in [0, n). It was capped at n to make an index of it.
Expr index_checked_by(Expr test) {
  if (!test.is(Kind::InRange) || !test[0].is(Kind::ToIndex) || test->imm < 2) return {};
  const Expr capped = test[0][0];
  return capped.is(Kind::UMin) && capped[1].is_constant(test->imm) ? capped[0] : Expr();
}

}  // namespace

bool is_scan(const Kernel& kernel) {
  return std::ranges::any_of(kernel.stores, [](const kernel::Store& store) { return store.value.is(Kind::Scan); });
}

bool is_scatter(const Kernel& kernel) {
  return !is_scan(kernel) && std::ranges::count(kernel.axes, Order::Serial, &Axis::order) > 0;
}

Kernel with_rows_outermost(Kernel kernel) {
  while (true) {
    const auto serial = std::ranges::find(kernel.axes, Order::Serial, &Axis::order);
    const Expr index = kernel.stores[0].index;
    const auto rows =
        std::find_if(serial, kernel.axes.end(), [&](const Axis& axis) { return leads_in_memory(axis, index); });
    if (rows == kernel.axes.end()) return kernel;
    const int64_t fitting = kBlockBytes / (*stride_of(index, rows->var) * bytes_of(kernel.stores[0].value->type));
    if (fitting >= rows->var.extent()) return kernel;
    if (fitting <= 1) {
      std::rotate(serial, rows, rows + 1);
      continue;
    }
    const Pieces blocks(rows->var, part_length(rows->var.extent(), fitting));
    const Expr offset = loop_var(*kernel.pool, blocks.size);
    kernel::Substitution cut(rows->var, blocks.start + offset);
    kernel.stores = substitute(kernel.stores, cut);
    for (kernel::Store& store : kernel.stores) store.guard = store.guard & blocks.is_fresh(offset);
    rows->var = offset;
    kernel.axes.insert(serial, {blocks.number, Order::Parallel});
    std::erase_if(kernel.axes, [](const Axis& axis) { return !axis.var.is(Kind::Var); });
    return kernel;
  }
}

// A guard alone would leave the clamps that make the load of a dropped update safe, and with short windows they are
// most of the work.
std::optional<Nest> nest_for_scatter(const Kernel& kernel, const std::vector<Loop>& loops, const kernel::Stores& stores,
                                     const Target& target) {
  if (!is_scatter(kernel) || loops.size() != kernel.axes.size()) return std::nullopt;
  size_t depth = loops.size();
  while (kernel.axes[depth - 1].order != Order::Serial) --depth;
  const std::vector<Loop> window(loops.begin() + static_cast<std::ptrdiff_t>(depth), loops.end());
  Nest nest;
  for (const Loop& loop : std::span(loops).first(depth)) {
    if (loop.lanes * loop.copies > 1) return std::nullopt;
    nest.counters.push_back(loop.var);
  }

  Expr is_kept = kernel.pool->boolean(true);
  kernel::Substitution once_checked;
  Block body;
  for (Expr test : conjuncts_of(stores[0].guard)) {
    const Expr given = index_checked_by(test);
    const auto guards_all = [&](const kernel::Store& store) { return store.guard == stores[0].guard; };
    const auto varies = [&](const Loop& loop) { return test.uses(loop.var); };
    if (!given || !std::ranges::all_of(stores, guards_all) || std::ranges::any_of(window, varies)) continue;
    is_kept = is_kept & compare(Kind::ULt, given, given.like_bits(test->imm));
    const Expr place = kernel.pool->fresh_var(test->imm);
    body.push_back(let(place, known_index(given, test->imm)));
    once_checked.set(test[0], place);
  }
  if (body.empty()) return std::nullopt;
  append(body, build_nest(target, window, substitute(stores, once_checked), {.once = true}).loops());
  nest.write = {if_then(is_kept, std::move(body))};
  return nest;
}

}  // namespace canter::cpu
