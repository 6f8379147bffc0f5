// schedule_streaming(): a reduction down the rows of a large array, such as a GEMV with a row-major matrix. The array
// is read once, in the order that it is stored.
//
//   parallel for each strip of columns:      // Its accumulators stay in the first-level cache.
//     for each few rows:
//       for each vector of the strip:  accumulators[column] += those rows
//       after each block of rows of a long sum:  move the accumulators into compensated totals
//     run the epilogue on the strip
#include <algorithm>
#include <ranges>

#include "compiler/cpu/schedule.h"
#include "compiler/cpu/vector_cost.h"
#include "compiler/kernel/compensated.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::ceil_div;
using kernel::Kernel;

constexpr int64_t kStripBytes = int64_t{16} * 1024;  // For each unrolled copy.
constexpr int64_t kSkew = 16;                        // Keeps the copies' strips out of one another's cache sets.
constexpr double kStreamedBytes = 256 * 1024;        // Less than this stays in cache however it is read.

constexpr int64_t kLongestPlainSum = 4096;  // Rows. A longer sum of floats is compensated.
constexpr int64_t kRowsInBlock = 256;       // Of such a sum, which are added plainly.

// How many rows of nibbles one step of the reduction reads, if it is unrolled down them.
int64_t rows_in_step(Expr term, Expr column) {
  const auto along_row = [&](Expr node) { return node.is(Kind::LoadNibble) && stride_of(node[0], column) == 1; };
  return std::max<int64_t>(std::ranges::count_if(kernel::post_order({term}), along_row), 1);
}

// Enough steps to pay for loading and storing the accumulators, and few enough rows for the prefetchers to follow.
int64_t steps_at_once(int64_t steps, int64_t copies, int64_t rows_each) {
  const int64_t best = std::max<int64_t>((copies > 2 ? 16 : 8) / rows_each, 1);
  for (int64_t count = best; count > (best - 1) / 2; --count) {
    if (steps % count == 0) return count;
  }
  return std::min(best, steps);
}

}  // namespace

std::optional<Procedure> schedule_streaming(const Kernel& kernel, const std::vector<Loop>& loops,
                                            const Target& target) {
  kernel::Pool& pool = *kernel.pool;
  const Exprs reductions = kernel::outermost_reductions(roots_of(kernel.stores));
  const auto vector = std::ranges::find_if(loops, [](const Loop& loop) { return loop.lanes > 1; });
  if (reductions.size() != 1 || vector == loops.end() || !reductions[0].uses(vector->var)) return std::nullopt;
  const Expr reduce = reductions[0];
  const kernel::Reduction reduction(reduce);
  const kernel::Work work = work_of(kernel);
  const int64_t step = int64_t{vector->lanes} * vector->copies;
  if (!reduction.is_simple() || reduction.values[0]->reduces || reduction.points() < 64 ||
      reduction.vars.back().extent() < 16 || work.bytes < kStreamedBytes || vector->var.extent() <= step ||
      VectorCost(target).own_var(reduce, vector->var, vector->lanes)) {
    return std::nullopt;
  }

  std::vector<Loop> inner;
  Exprs outer;
  Ints counts;
  Exprs place;  // In the strip.
  Ints strip_shape;
  for (const Loop& loop : loops) {
    if (loop.var == vector->var) continue;
    if (loop.copies == loop.var.extent()) {
      inner.push_back(loop);
      place.push_back(loop.var);
      strip_shape.push_back(loop.copies);
    } else {
      if (!reduce.uses(loop.var)) return std::nullopt;  // Each of its steps would repeat the reduction.
      outer.push_back(loop.var);
      counts.push_back(loop.var.extent());
    }
  }
  const int64_t copies = product(strip_shape);
  const int64_t extent = vector->var.extent();
  const int64_t widest = std::max(kStripBytes / bytes_of(reduce->type), step);
  int64_t strips = ceil_div(extent, widest);
  if (product(counts) < target.threads * int64_t{4}) strips = kernel::round_up(strips, target.threads);
  const int64_t width = std::min(kernel::round_up(ceil_div(extent, strips), step), extent / step * step);
  counts.push_back(ceil_div(extent, width));

  const Expr task = loop_var(pool, product(counts));
  const Exprs digits = kernel::unflatten(task, counts);
  const Pieces strip(vector->var, width, digits.back());
  const Expr column = pool.fresh_var(width);
  place.push_back(column);
  strip_shape.push_back(width + kSkew);
  Procedure procedure(kernel.pool, kernel.buffer_count, {"streaming"});
  const Expr position = kernel::flatten(pool, place, strip_shape);
  const auto add_strip = [&] { return procedure.add_scratch(product(strip_shape) * bytes_of(reduce->type)); };
  const auto read = [&](int buffer) { return load(buffer, reduce->type, product(strip_shape), position, true); };
  const int accumulators = add_strip();
  const Expr so_far = read(accumulators);

  const Expr row_var = reduction.vars.back();
  const Pieces rows(row_var, steps_at_once(row_var.extent(), copies, rows_in_step(reduction.values[0], vector->var)));
  const Expr row = loop_var(pool, rows.size);
  kernel::Substitution localize(vector->var, strip.start + column);
  for (size_t i = 0; i < outer.size(); ++i) localize.set(outer[i], digits[i]);
  localize.set(row_var, rows.start + row);
  const Expr term = select(rows.is_fresh(row), localize(with_prefetch(reduction.values[0], row_var, rows.size)),
                           identity_of(reduction.op, pool, reduce->type));
  const Expr with_rows = rows.size == 1
                             ? binary(reduction.op, so_far, term)
                             : result(kernel::reduce(reduction.op, {row}, {so_far}, {term}), 0, reduce->type);

  auto nest = [&](const kernel::Stores& stores, bool unrolled, bool once) {
    std::vector<Loop> all = inner;
    for (Loop& loop : all) loop.copies = unrolled ? loop.copies : 1;
    all.push_back({column, vector->lanes, unrolled ? vector->copies : 1});
    return build_nest(target, all, stores, {.once = once}).loops();
  };
  const auto set = [&](int buffer, Expr value) { return kernel::Store{buffer, position, value, pool.boolean(true)}; };
  kernel::Stores start = {set(accumulators, localize(reduction.inits[0]))};
  Block sweep = nest({set(accumulators, with_rows)}, true, false);
  Expr answer = so_far;

  Exprs counters(reduction.vars.begin(), reduction.vars.end());
  counters.back() = rows.number;
  Ints trips;
  for (Expr counter : counters) trips.push_back(counter.extent());
  if (reduction.op == Kind::Add && is_real(reduce->type) && reduction.points() > kLongestPlainSum) {
    const int totals = add_strip();
    const int errors = add_strip();
    const Expr zero = so_far.like(-0.0);
    const kernel::Compensated before = {read(totals), read(errors)};
    const kernel::Compensated after = kernel::combine_compensated(Kind::Add, before, so_far, target.cpu.has_fma);
    const Expr steps_before = kernel::flatten(pool, counters, trips);
    const Expr ends_block = in_range(floor_mod(steps_before + 1, kRowsInBlock / rows.size), 1);
    const kernel::Stores hand_on = {set(totals, after.total), set(errors, after.error), set(accumulators, zero)};
    sweep.push_back(if_then(ends_block, {scope(nest(hand_on, false, false))}));
    start.insert(start.end(), {set(totals, zero), set(errors, so_far.like(0))});
    answer = before.total + (so_far - before.error);
  }
  for (Expr counter : std::views::reverse(counters)) sweep = for_all(counter, std::move(sweep));

  Block body = nest(start, false, false);
  append(body, std::move(sweep));
  localize.set(result(reduce, 0, reduce->type), answer);
  kernel::Stores stores = substitute(kernel.stores, localize);
  for (kernel::Store& store : stores)
    store.guard = kernel.in_place ? store.guard & strip.is_fresh(column) : store.guard;
  append(body, nest(stores, false, kernel.in_place));

  procedure.body = {procedure.for_tasks(task, std::move(body))};
  procedure.grain = grain_for(procedure.tasks, work.total());
  return procedure;
}

}  // namespace canter::cpu
