#include "compiler/gpu/reductions.h"

#include <algorithm>
#include <array>

#include "compiler/kernel/cascade.h"
#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;
using kernel::Copies;
using kernel::Copy;
using kernel::Reduction;

constexpr int64_t kAlwaysInOrder = 4096;   // Points, for a combiner that may not be associative.
constexpr int64_t kLongestPlainSum = 256;  // Points. A longer one is cascaded.
constexpr int64_t kFanIn = 16;             // How many accumulators one member combines.

// `copy` with `vars` at the digits of `position`.
Copy at_position(Copy copy, std::span<const Expr> vars, Expr position) {
  const Exprs digits = kernel::unflatten(position, kernel::extents_of(Exprs(vars.begin(), vars.end())));
  for (size_t i = 0; i < vars.size(); ++i) copy.values.emplace_back(vars[i], digits[i]);
  return copy;
}

}  // namespace

Walk::Walk(Expr reduce) {
  const Reduction reduction(reduce);
  vars.assign(reduction.vars.begin(), reduction.vars.end());
  const Expr largest = largest_load(reduction.values[0]);
  if (!largest || std::ranges::any_of(vars, [&](Expr var) { return stride_of(largest[0], var).value_or(0) <= 0; }))
    return;
  std::ranges::sort(vars, std::greater(), [&](Expr var) { return stride_of(largest[0], var); });
  const int64_t per_word = largest.is(Kind::Load) ? std::max(4 / bytes_of(largest->type), 1) : 8;
  if (stride_of(largest[0], vars.back()) == 1 && reduction.points() % per_word == 0) run = per_word;
}

kernel::Stores TeamExpander::expand_stores(const kernel::Stores& stores, const Copies& copies) {
  kernel::Stores expanded;
  for (const Exprs& roots : expand(kernel::roots_of(stores), copies)) {
    for (size_t i = 0; i < stores.size(); ++i)
      expanded.push_back({stores[i].buffer, roots[3 * i], roots[3 * i + 1], roots[3 * i + 2]});
  }
  return expanded;
}

std::vector<Exprs> TeamExpander::lower(Expr reduce, const Copies& copies) {
  const Reduction reduction(reduce);
  const bool shared = team_.size > 1 && (reduce->vars & ~team_.vars).none() &&
                      reduction.points() > (reduction.is_simple() ? 8 : kAlwaysInOrder);
  if (!shared && (!reduction.is_simple() || (reduction.points() <= kLongestPlainSum && Walk(reduce).run == 1)))
    return fold_in_order(reduction, copies, copies, Exprs(reduction.vars.begin(), reduction.vars.end()), 1);

  std::vector<Exprs> results;
  if (!reduction.is_simple()) {
    for (const Copy& copy : copies) results.push_back(reduce_in_chunks(reduction, copy));
    return results;
  }
  const Exprs accumulators = shared ? partial_sums(reduce, copies, team_.member, team_.size)
                                    : partial_sums(reduce, copies, reduce.pool().index(0), 1);
  results = expand({reduction.inits[0]}, copies);
  for (size_t i = 0; i < copies.size(); ++i)
    results[i][0] =
        binary(reduction.op, results[i][0], shared ? team_total(reduction.op, accumulators[i]) : accumulators[i]);
  return results;
}

Exprs TeamExpander::partial_sums(Expr reduce, const Copies& copies, Expr member, int64_t members) {
  const Reduction reduction(reduce);
  const Walk walk(reduce);
  const int64_t runs = reduction.points() / walk.run;
  kernel::Cascade cascade(reduction.op, reduce.pool(), reduce->type);
  const Expr trip = cascade.add_loop(ceil_div(runs, members));
  const Expr run = trip * members + member;
  Copies terms;
  for (const Copy& copy : copies) {
    for (int64_t i = 0; i < walk.run; ++i)
      terms.push_back(at_position(copy, walk.vars, kernel::min_index(run, runs - 1) * walk.run + i));
  }
  const std::vector<Exprs> values = expand({reduction.values[0]}, terms);
  return cascade.run(copies.size(), 1, [&](const Exprs& state) {
    Exprs next = state;
    for (size_t i = 0; i < terms.size(); ++i)
      next[i / walk.run] = accumulate(reduction.op, next[i / walk.run], values[i][0]);
    for (size_t i = 0; i < next.size(); ++i) next[i] = select(in_range(run, runs), next[i], state[i]);
    return next;
  });
}

int TeamExpander::shared_array(Scalar type, size_t number) {
  const auto [entry, is_new] = shared_.try_emplace({type, number});
  if (is_new) entry->second = shader_->add_array(MemorySpace::Workgroup, type, shader_->invocation.extent());
  return entry->second;
}

Expr TeamExpander::kept(Expr value) {
  const int slot = shader_->add_array(MemorySpace::Private, value->type, 1);
  shader_->body.push_back({.stores = {shader_->write(slot, value.pool().index(0), value)}});
  return load(slot, value->type, 1, value.pool().index(0));
}

Expr TeamExpander::team_total(Kind op, Expr partial) {
  kernel::Pool& pool = partial.pool();
  Block& body = shader_->body;
  const int array = shared_array(partial->type, 0);
  Expr total;
  if (team_.subgroups && op == Kind::Add && bits_of(partial->type) == 32) {
    if (!shader_->subgroup) {
      shader_->subgroup = pool.fresh_var(team_.size);
      shader_->subgroup_count = pool.fresh_var(team_.size + 1);
    }
    body.push_back(
        {.form = Statement::Form::WriteSubgroup, .stores = {shader_->write(array, shader_->subgroup, partial)}});
    body.push_back(barrier());
    const Expr each = pool.intern(Kind::Var, Scalar::Index, {}, kernel::kSubgroupLoopVar, std::array{team_.size});
    total = fold_results(each, shader_->subgroup_count, 1, {identity_of(op, pool, partial->type)},
                         {pool.placeholder(each, 0, partial->type) + shader_->read(array, each)})[0];
  } else {
    // At each level, every member combines the accumulators of those that differ from it in one digit.
    const Expr first = team_.number * team_.size;
    total = partial;
    for (int64_t stride = 1; stride < team_.size; stride *= kFanIn) {
      if (stride > 1) {
        total = kept(total);
        body.push_back(barrier());
      }
      body.push_back({.stores = {shader_->write(array, first + team_.member, total)}});
      body.push_back(barrier());
      const int64_t count = std::min(kFanIn, team_.size / stride);
      const Expr start = first + floor_div(team_.member, stride * count) * (stride * count);
      total = shader_->read(array, start);
      for (int64_t i = 1; i < count; ++i) total = binary(op, total, shader_->read(array, start + i * stride));
    }
  }
  total = kept(total);
  body.push_back(barrier());
  return total;
}

// Each member combines one stretch of the points, and then all the stretches, in order.
Exprs TeamExpander::reduce_in_chunks(const Reduction& reduction, const Copy& copy) {
  kernel::Pool& pool = *shader_->pool;
  const Exprs roots(reduction.values.begin(), reduction.values.end());
  const int64_t length = ceil_div(reduction.points(), team_.size);
  const Expr step = pool.fresh_var(length - 1);
  const Expr start = team_.member * length;
  auto values_at = [&](Expr point) {
    return expand(roots, {at_position(copy, reduction.vars, kernel::min_index(point, reduction.points() - 1))})[0];
  };
  const Exprs later = values_at(start + step + 1);
  const Exprs own = kernel::fold(std::array{step}, 1, values_at(start), [&](const Exprs& state) {
    Exprs next = combine(reduction, copy, state, later);
    for (size_t i = 0; i < next.size(); ++i)
      next[i] = select(in_range(start + step + 1, reduction.points()), next[i], state[i]);
    return next;
  });
  const Exprs inits = expand(Exprs(reduction.inits.begin(), reduction.inits.end()), {copy})[0];

  const Expr other = pool.fresh_var(ceil_div(reduction.points(), length));
  Statement write;
  Exprs stretches;
  for (size_t i = 0; i < own.size(); ++i) {
    const int array = shared_array(own[i]->type, i);
    write.stores.push_back(shader_->write(array, team_.number * team_.size + team_.member, own[i]));
    stretches.push_back(shader_->read(array, team_.number * team_.size + other));
  }
  Exprs results = kernel::fold(std::array{other}, 1, inits,
                               [&](const Exprs& state) { return combine(reduction, copy, state, stretches); });
  shader_->body.insert(shader_->body.end(), {write, barrier()});
  for (Expr& result : results) result = kept(result);
  shader_->body.push_back(barrier());
  return results;
}

kernel::Stores lower_serially(const kernel::Stores& stores) {
  return TeamExpander(nullptr, {}).expand_stores(stores, {{{}, stores[0].index.pool().boolean(true)}});
}

}  // namespace canter::gpu
