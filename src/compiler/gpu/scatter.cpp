// schedule_scatter(). Atomic additions would give other bits on each run, and serve only some combiners.
//
//   sort the updates by the element that they go to, stably
//   for each invocation at the start of a run of equal keys:
//     for each update of the run, in order:  combine it with the element
#include <algorithm>
#include <bit>

#include "compiler/gpu/reductions.h"
#include "compiler/gpu/schedule.h"
#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

using kernel::extents_of;

// The rank, up to `limit` and at most `most` later, that follows the last one with the same key as `rank`.
Expr end_of_run(const Sorter& sorter, Expr rank, Expr limit, int64_t most) {
  kernel::Pool& pool = rank.pool();
  const Expr row = pool.index(0);
  const Expr step = pool.fresh_var(std::countr_zero(static_cast<uint64_t>(most)));
  const Expr last = pool.placeholder(step, 0, Scalar::I32);
  const Expr probe = last + binary(Kind::Shr, last.like_bits(most / 2), from_index(step, Scalar::I32));
  const Expr same = equal(sorter.key_at(row, to_index(probe, false, 0, limit->hi - 1)), sorter.key_at(row, rank));
  const Expr next = select(same & (probe < from_index(limit, Scalar::I32)), probe, last);
  return known_index(fold_results(step, step.like_bits(step.extent()), 1, {from_index(rank, Scalar::I32)}, {next})[0],
                     limit->hi) +
         1;
}

}  // namespace

void schedule_scatter(const kernel::Kernel& kernel, const Target& target, Job& job) {
  kernel::Pool& pool = *kernel.pool;
  const kernel::Store update = lower_serially(kernel.stores)[0];
  // The axes of a window that no index moves need no sorting.
  Exprs keyed;
  Exprs free;
  for (const kernel::Axis& axis : kernel.axes) {
    const bool is_free = axis.order == kernel::Axis::Order::Parallel && stride_of(update.index, axis.var) &&
                         !update.guard.uses(axis.var);
    (is_free ? free : keyed).push_back(axis.var);
  }
  const int64_t count = product(extents_of(keyed));
  const Scalar type = update.index->hi < INT32_MAX ? Scalar::I32 : Scalar::I64;
  Sorter sorter(type, 1, count, job);
  auto key = [&](Expr /*row*/, Expr number) {
    kernel::Substitution at;
    const Exprs digits = kernel::unflatten(number, extents_of(keyed));
    for (size_t i = 0; i < keyed.size(); ++i) at.set(keyed[i], digits[i]);
    for (Expr var : free) at.set(var, pool.index(0));
    return select(at(update.guard), from_index(at(update.index), type), pool.constant(type, -1));
  };
  sorter.sort(kernel.pool, key, target);

  // Each launch takes the next stretch of ranks. The invocations at the start of a run of equal keys do all of it.
  const int64_t most = trips_at_once(kernel);
  const int64_t rounds = kernel::ceil_div(count, most);
  const int64_t size = full_group(target) / 2;
  const Expr offset = pool.fresh_var(std::min(count, most));
  free.insert(free.begin(), offset);
  Shader shader(kernel.pool, sorter.buffer_count(), kernel::ceil_div(product(extents_of(free)), size), size,
                {"sorted-scatter"});
  Expr starts = Shader::bind(free, shader.group * size + shader.invocation, shader.body);
  shader.parameters[0] = pool.fresh_var(rounds);
  const Expr first = shader.parameters[0] * most;
  const Expr rank = kernel::min_index(first + offset, count - 1);
  const Expr row = pool.index(0);
  const Expr own = sorter.key_at(row, rank);
  starts = starts & in_range(first + offset, count) & unequal(own, own.like(-1)) &
           (in_range(offset, 1) | unequal(own, sorter.key_at(row, rank - 1)));
  const Expr end = end_of_run(sorter, rank, kernel::min_index(first + most, count), most);
  const Expr length = select(starts, from_index(end - rank, Scalar::I32), pool.constant(Scalar::I32, 0));

  const Expr step = pool.fresh_var(offset.extent());
  Block body;
  Shader::bind(keyed, sorter.place_at(row, rank + step), body);
  body.push_back({.stores = lower_serially(kernel.stores)});
  shader.body.push_back(for_range(step, row, known_index(length, step.extent() + 1), std::move(body)));
  const Job::Launch launch = job.add(std::move(shader), work_of(kernel).total() / static_cast<double>(rounds));
  for (int64_t i = 1; i < rounds; ++i) job.launches.emplace_back(launch).parameters[0] = i;
}

}  // namespace canter::gpu
