#include "compiler/gpu/reductions.h"

#include <algorithm>
#include <array>
#include <functional>

#include "compiler/kernel/cascade.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;
using kernel::Copies;
using kernel::Copy;
using kernel::Reduction;

constexpr int64_t kAlwaysInOrder = 4096;   // Points, for a combiner that may not be associative.
constexpr int64_t kLongestPlainSum = 256;  // Points. A longer one is cascaded.
constexpr int64_t kFanIn = 16;             // How many accumulators one member combines.
constexpr int64_t kMostReads = 32;  // Between two barriers. A driver may start them all at once, in as many registers.
constexpr int64_t kExchangeBytes = 4096;  // Of shared memory, through which members exchange accumulators.
constexpr int64_t kLongestRun = 16;       // Points.
constexpr int64_t kFewestRuns = 16;       // A short reduction does better with more members than with longer runs.
constexpr int64_t kMostRunCode = 400;     // Instructions.

// `copy` with `vars` at the digits of `position`.
Copy at_position(Copy copy, std::span<const Expr> vars, Expr position) {
  const Exprs digits = kernel::unflatten(position, kernel::extents_of(Exprs(vars.begin(), vars.end())));
  for (size_t i = 0; i < vars.size(); ++i) copy.values.emplace_back(vars[i], digits[i]);
  return copy;
}

}  // namespace

int element_bits(Expr load) { return load.is(Kind::LoadNibble) ? 4 : 8 * bytes_of(load->type); }

Walk::Walk(Expr reduce) {
  const Reduction reduction(reduce);
  vars.assign(reduction.vars.begin(), reduction.vars.end());
  const Expr largest = largest_load(reduction.values[0]);
  if (!largest || std::ranges::any_of(vars, [&](Expr var) { return stride_of(largest[0], var).value_or(0) <= 0; }))
    return;
  std::ranges::sort(vars, std::greater(), [&](Expr var) { return stride_of(largest[0], var); });
  const int64_t per_word = std::max(32 / element_bits(largest), 1);
  if (stride_of(largest[0], vars.back()) != 1 || reduction.points() % per_word != 0) return;

  const int64_t longest = std::min<int64_t>(8 * kWidestAccess / element_bits(largest), kLongestRun);
  const int64_t size = kernel::code_size({reduction.values[0]});
  const auto can_double = [&] {
    return vars.back().extent() % (2 * run) == 0 && reduction.points() >= 2 * run * kFewestRuns &&
           2 * run * size <= kMostRunCode && !reduction.values[0]->reduces;
  };
  for (run = per_word; run < longest && can_double();) run *= 2;
}

void add_run(Copies& copies, const Copy& copy, std::span<const Expr> vars, Expr run, int64_t length) {
  const int64_t runs = product(kernel::extents_of(Exprs(vars.begin(), vars.end()))) / length;
  for (int64_t i = 0; i < length; ++i) {
    copies.push_back(at_position(copy, vars, kernel::min_index(run, runs - 1) * length + i));
    copies.back().fresh = copy.fresh & in_range(run, runs);
  }
}

kernel::Stores TeamExpander::expand_stores(const kernel::Stores& stores, const Copies& copies) {
  kernel::Stores expanded;
  const std::vector<Exprs> roots = expand(kernel::roots_of(stores), copies);
  for (size_t i = 0; i < stores.size(); ++i) {
    for (size_t copy = 0; copy < copies.size(); ++copy) {
      const Exprs& own = roots[copy];
      const Expr guard = own[3 * i + 2] & copies[copy].fresh;
      if (copies.size() == 1 || !guard.is_constant(0))
        expanded.push_back({stores[i].buffer, own[3 * i], own[3 * i + 1], guard});
    }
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
  const Exprs totals = shared ? team_totals(reduction.op, partial_sums(reduce, copies, team_.member, team_.size))
                              : partial_sums(reduce, copies, reduce.pool().index(0), 1);
  results = expand({reduction.inits[0]}, copies);
  for (size_t i = 0; i < copies.size(); ++i) results[i][0] = binary(reduction.op, results[i][0], totals[i]);
  return results;
}

Exprs TeamExpander::partial_sums(Expr reduce, const Copies& copies, Expr member, int64_t members) {
  const Reduction reduction(reduce);
  const Walk walk(reduce);
  const int64_t runs = reduction.points() / walk.run;
  const int64_t trips = ceil_div(runs, members);
  const auto add_trip = [&](Expr trip, Exprs state) {
    const Expr run = trip * members + member;
    Copies terms;
    for (const Copy& copy : copies) add_run(terms, copy, walk.vars, run, walk.run);
    const std::vector<Exprs> values = expand({reduction.values[0]}, terms);
    for (size_t i = 0; i < state.size(); ++i) {
      Expr sum = values[i * walk.run][0];
      for (int64_t j = 1; j < walk.run; ++j) sum = accumulate(reduction.op, sum, values[i * walk.run + j][0]);
      state[i] = select(in_range(run, runs), accumulate(reduction.op, state[i], sum), state[i]);
    }
    return state;
  };

  if (members > 1 && trips <= team_.unrolled_trips) {
    Exprs state(copies.size(), identity_of(reduction.op, reduce.pool(), reduce->type));
    for (int64_t trip = 0; trip < trips; ++trip) state = add_trip(reduce.pool().index(trip), state);
    return state;
  }
  kernel::Cascade cascade(reduction.op, reduce.pool(), reduce->type);
  return cascade.run(copies.size(), 1, std::bind_front(add_trip, cascade.add_loop(trips)));
}

int TeamExpander::shared_array(Scalar type, size_t number, int64_t size) {
  const auto [entry, is_new] = shared_.try_emplace({type, number});
  if (is_new) entry->second = shader_->add_array(MemorySpace::Workgroup, type, size);
  shader_->buffers[entry->second].size = std::max(shader_->buffers[entry->second].size, size);
  return entry->second;
}

Expr TeamExpander::kept(Expr value) {
  const int slot = shader_->add_array(MemorySpace::Private, value->type, 1);
  shader_->body.push_back({.stores = {shader_->write(slot, value.pool().index(0), value)}});
  return load(slot, value->type, 1, value.pool().index(0));
}

// Every member gets the same totals: first from those in its own subgroup, and then from the rest.
Exprs TeamExpander::team_totals(Kind op, Exprs partials) {
  kernel::Pool& pool = *shader_->pool;
  const Scalar type = partials[0]->type;
  int64_t stride = 1;
  for (; stride < team_.size && stride * team_.stride < team_.subgroup_size && bits_of(type) <= 32; stride *= 2) {
    shader_->subgroup_size = team_.subgroup_size;
    const int others = shader_->add_array(MemorySpace::Private, type, std::ssize(partials));
    Statement shuffle{.form = Statement::Form::WriteShuffled, .end = pool.index(stride * team_.stride)};
    for (int64_t i = 0; i < std::ssize(partials); ++i) {
      shuffle.stores.push_back(shader_->write(others, pool.index(i), partials[i]));
      partials[i] = binary(op, partials[i], load(others, type, std::ssize(partials), pool.index(i)));
    }
    shader_->body.push_back(std::move(shuffle));
  }
  const int64_t fan_in = std::ssize(partials) * kFanIn <= kMostReads ? kFanIn : kFanIn / 4;
  for (; stride < team_.size; stride *= fan_in)
    partials = combine_in_shared_memory(op, partials, stride, std::min(fan_in, team_.size / stride));
  return partials;
}

Exprs TeamExpander::combine_in_shared_memory(Kind op, const Exprs& values, int64_t stride, int64_t count) {
  const Scalar type = values[0]->type;
  const int64_t teams = shader_->invocation.extent() / team_.size;
  const int64_t slots = shader_->invocation.extent() / stride;  // Members that differ in lower digits agree already.
  const int64_t at_once = std::min(kExchangeBytes / std::max(bytes_of(type), 4) / slots, kMostReads / count);
  const auto slot = [&](int64_t value, Expr digits) { return digits * teams + team_.number + value * slots; };
  const Expr own = floor_div(team_.member, stride);
  const Expr writes = in_range(floor_mod(team_.member, stride), 1);

  Exprs totals;
  for (int64_t first = 0; first < std::ssize(values); first += at_once) {
    const int64_t batch = std::min(at_once, std::ssize(values) - first);
    const int array = shared_array(type, 0, batch * slots);
    Statement write;
    for (int64_t i = 0; i < batch; ++i) write.stores.push_back({array, slot(i, own), values[first + i], writes});
    append(shader_->body, {write, barrier()});
    for (int64_t i = 0; i < batch; ++i) {
      const Expr lowest = floor_div(own, count) * count;
      Expr total = shader_->read(array, slot(i, lowest));
      for (int64_t j = 1; j < count; ++j) total = binary(op, total, shader_->read(array, slot(i, lowest + j)));
      totals.push_back(kept(total));
    }
    shader_->body.push_back(barrier());
  }
  return totals;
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
    const int array = shared_array(own[i]->type, i, shader_->invocation.extent());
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
