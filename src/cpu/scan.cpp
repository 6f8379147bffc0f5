// nest_for_scan(): running reductions. Sums and products of floats are compensated.
//
//   along:   for each line:                        across:  for each step:
//              for each piece of a few vectors:               for each vector of lines:
//                scan the piece in registers                    combine the previous step's results with it
//                combine the carry with it
#include <algorithm>

#include "cpu/schedule.h"
#include "cpu/shuffles.h"
#include "kernel/compensated.h"
#include "kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::Compensated;
using kernel::Kernel;
using kernel::Store;

constexpr int kVectorsInPiece = 4;  // Enough to hide the carry's latency, which is about 25 cycles.
constexpr int kMostCode = 200;      // Instructions in a piece.

Expr last_lane(Expr vector) { return permute(vector, vector, {vector->lanes - 1}); }

// Scans the values of one line's `piece` in place, and returns the carry after them.
Compensated scan_piece(Kind op, bool compensates, Compensated carry, std::span<Store> piece) {
  const auto after_carry = [&](Expr x) {
    return compensates ? combine_compensated(op, carry, x) : Compensated{binary(op, carry.total, x), carry.error};
  };
  const Expr identity = identity_of(op, carry.total.pool(), carry.total->type);
  Expr piece_total;
  for (Store& store : piece) {
    Expr totals = running_totals(op, select(store.guard, store.value, identity), store.index->lanes);
    if (piece_total) totals = binary(op, piece_total, totals);
    piece_total = last_lane(totals);
    store.value = after_carry(totals).total;
  }
  return after_carry(piece_total);
}

Nest scan_along(const Kernel& kernel, std::vector<Loop> loops, const Target& target, Procedure& procedure) {
  kernel::Pool& pool = *kernel.pool;
  Store terms = kernel.stores[0];
  const Expr scan = std::exchange(terms.value, terms.value[1]);
  const auto op = static_cast<Kind>(scan->imm);
  Loop& step = loops.back();
  const bool unrolled = std::ranges::any_of(loops, [](const Loop& loop) { return loop.copies > 1; });
  const int64_t affordable = unrolled ? 1 : std::max(kMostCode / kernel::code_size({terms.value}), 1);
  const int64_t vectors = step.var.extent() / step.lanes;
  step.copies = static_cast<int>(std::clamp<int64_t>(vectors / kVectorsInPiece, 1, std::min<int64_t>(affordable, kVectorsInPiece)));

  Expansion expansion = expand_loops(target, loops, {terms}, {.once = true});
  const Expr piece = expansion.counters.back();
  const Expr init = kernel::Substitution(step.var, pool.index(0))(scan[0]);
  const bool compensates = needs_compensation(scan, step.var.extent());
  const int64_t lines = std::ssize(expansion.stores) / step.copies;
  const int carries = procedure.add_scratch(2 * lines * bytes_of(scan->type));
  kernel::Stores kept;
  for (int64_t line = 0; line < lines; ++line) {
    const Expr total_place = pool.index(2 * line);
    const Expr error_place = total_place + 1;
    const auto carried = [&](Expr place, Expr first) {
      return select(in_range(piece, 1), first, load(carries, scan->type, 2 * lines, place, true));
    };
    const Compensated before = {carried(total_place, init), carried(error_place, init.like(0))};
    const Compensated after =
        scan_piece(op, compensates, before, std::span(expansion.stores).subspan(line * step.copies, step.copies));
    if (!piece.is(Kind::Var)) continue;
    kept.push_back({carries, total_place, after.total, pool.boolean(true)});
    if (compensates) kept.push_back({carries, error_place, after.error, pool.boolean(true)});
  }
  expansion.stores.insert(expansion.stores.end(), kept.begin(), kept.end());
  return expansion.nest(target);
}

// Each line that is under way has its error in scratch.
Nest scan_across(const Kernel& kernel, const std::vector<Loop>& loops, size_t serial, const Target& target,
                 Procedure& procedure) {
  Exprs lines;
  Expr vector;
  for (size_t i = 0; i < loops.size(); ++i) {
    if (loops[i].lanes > 1) {
      vector = loops[i].var;
    } else if (i > serial || (i < serial && loops[i].copies > 1)) {
      lines.push_back(loops[i].var);
    }
  }
  if (vector) lines.push_back(vector);
  const Ints extents = kernel::extents_of(lines);
  const Expr place = kernel::flatten(*kernel.pool, lines, extents);

  Store totals = kernel.stores[0];
  const Expr scan = totals.value;
  const int errors = procedure.add_scratch(product(extents) * bytes_of(scan->type));
  const Expr is_first = in_range(loops[serial].var, 1);
  const Expr error = select(is_first, scan.like(0), load(errors, scan->type, product(extents), place, true));
  const Compensated next = kernel::combine_compensated(static_cast<Kind>(scan->imm), {scan[0], error}, scan[1]);
  totals.value = next.total;
  return build_nest(target, loops, {totals, {errors, place, next.error, totals.guard}}, {.once = true});
}

}  // namespace

std::optional<Nest> nest_for_scan(const Kernel& kernel, const std::vector<Loop>& loops, const Target& target,
                                  Procedure& procedure) {
  const auto axis = std::ranges::find(kernel.axes, kernel::Axis::Order::Serial, &kernel::Axis::order);
  const Expr value = kernel.stores[0].value;
  if (axis == kernel.axes.end() || !value.is(Kind::Scan)) return std::nullopt;
  const auto serial = static_cast<size_t>(axis - kernel.axes.begin());
  if (loops[serial].lanes > 1) return scan_along(kernel, loops, target, procedure);
  if (!needs_compensation(value, axis->var.extent())) return std::nullopt;
  return scan_across(kernel, loops, serial, target, procedure);
}

}  // namespace canter::cpu
