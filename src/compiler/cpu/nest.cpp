#include "compiler/cpu/nest.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "compiler/cpu/shuffles.h"
#include "compiler/cpu/vector_cost.h"
#include "compiler/kernel/cascade.h"
#include "compiler/kernel/expander.h"
#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

using kernel::ceil_div;
using kernel::Copies;
using kernel::Copy;
using kernel::Reduction;

constexpr int kMostUnrolledCode = 256;  // Instructions, for a reduction that runs in order.
constexpr int64_t kLongReduction = 64;  // Elements, beside which what is done with their total takes little time.

// Each of `copies` for each copy of `loop`, the latter varying fastest.
Copies multiply(const Copies& copies, const Loop& loop, const Pieces& pieces) {
  Copies result;
  for (const Copy& outer : copies) {
    for (int64_t i = 0; i < loop.copies; ++i) {
      const int64_t first = loop.overlaps ? std::min(i * loop.lanes, pieces.size - loop.lanes) : i * loop.lanes;
      const Expr offset = loop.var.pool().lane(loop.lanes) + first;
      Copy& copy = result.emplace_back(outer);
      copy.values.emplace_back(loop.var, pieces.start + offset);
      copy.fresh = copy.fresh & pieces.is_fresh(offset);
      copy.inside = copy.inside & in_range(offset, pieces.size);
    }
  }
  return result;
}

// Keeps the common factor outside, where the index algebra can see it.
Expr last_moved_back(Expr number, int64_t size, int64_t extent) {
  const int64_t unit = std::gcd(size, extent);
  return kernel::min_index(number * (size / unit), (extent - size) / unit) * unit;
}

// What its accumulators start from.
Expr start_of(const Reduction& reduction) {
  const Expr init = reduction.inits[0];
  return reduction.op == Kind::Add && init == init.like(0) ? init : identity_of(reduction.op, init.pool(), init->type);
}

class VectorExpander final : public kernel::Expander {
 public:
  VectorExpander(const Target& target, const NestOptions& options)
      : target_(target), options_(options), cost_(target) {}

 private:
  std::vector<Exprs> lower(Expr reduce, const Copies& copies) override {
    const auto& values = copies[0].values;
    const auto vector = std::ranges::find_if(values, [](const auto& entry) { return entry.second->lanes > 1; });
    const Expr var = vector == values.end() ? Expr() : vector->first;
    const int lanes = var ? vector->second->lanes : 1;
    const Reduction reduction(reduce);
    if (options_.scalar || !reduction.is_simple()) return lower_in_order(reduction, copies, lanes);

    const Expr own = cost_.own_var(reduce, var, lanes);
    const Exprs totals =
        own ? reduce_along(reduction, own, copies, lanes) : partial_totals(reduction, {}, copies, lanes);
    std::vector<Exprs> results = expand({reduction.inits[0]}, copies);
    for (size_t i = 0; i < copies.size(); ++i) {
      const bool neutral = results[i][0] == start_of(reduction);
      results[i][0] = neutral ? totals[i] : binary(reduction.op, results[i][0], totals[i]);
    }
    return results;
  }

  // Each lane of each copy is reduced in a vector of its own; these are then gathered up.
  Exprs reduce_along(const Reduction& reduction, Expr own, const Copies& copies, int lanes) {
    Copies rows;
    for (const Copy& copy : copies) {
      for (int lane = 0; lane < lanes; ++lane) {
        for (auto& [var, value] : rows.emplace_back(copy).values) value = at_lane(value, lane);
      }
    }
    const int own_lanes = affordable_lanes(reduction, own, rows.size());
    const Exprs partials = partial_totals(reduction, own, rows, own_lanes);
    Exprs totals;
    for (auto first = partials.begin(); first != partials.end(); first += lanes) {
      totals.push_back(total_of_each(reduction.op, Exprs(first, first + lanes), own_lanes));
    }
    return totals;
  }

  // An inner reduction that runs along its own axis is copied for each lane of the outer one.
  int affordable_lanes(const Reduction& reduction, Expr own, size_t copies) {
    int lanes = lanes_for(target_, {reduction.values[0]}, own);
    for (Expr inner : kernel::outermost_reductions({reduction.values[0]})) {
      if (!inner.uses(own) || Reduction(inner).points() < kLongReduction) continue;
      const auto size = static_cast<int64_t>(copies) * kernel::code_size({inner});
      while (lanes > 2 && lanes * size > kRepeatedCode && cost_.own_var(inner, own, lanes)) lanes /= 2;
    }
    return lanes;
  }

  // Independent accumulators hide the latency of combining, unless the body is long enough to do that itself.
  static int accumulators_for(const Reduction& reduction, int64_t steps, size_t copies) {
    int cost = 0;
    for (Expr node : kernel::post_order({reduction.values[0]}, [](Expr other) { return !other.is(Kind::Reduce); })) {
      if (node.uses(reduction.vars.back())) cost += node.is(Kind::Reduce) ? 100 : cost_of(node);
    }
    int count = static_cast<int>(std::max<size_t>((cost > 16 ? 1 : (cost > 6 ? 2 : 4)) / copies, 1));
    while (count > 1 && steps % count != 0 && steps < int64_t{8} * count) --count;
    return count;
  }

  // One accumulator for each copy, in `lanes` lanes: those of `own`, or of the copies if that is null.
  Exprs partial_totals(const Reduction& reduction, Expr own, const Copies& copies, int lanes) {
    kernel::Cascade cascade(reduction.op, start_of(reduction));
    std::vector<std::pair<Loop, Pieces>> loops;  // From the innermost.
    const int unrolled = options_.unrolls_terms && !own ? static_cast<int>(reduction.vars.back().extent()) : 1;
    for (Expr var : std::views::reverse(reduction.vars)) {
      Loop loop{var, var == own ? lanes : 1};
      if (var == reduction.vars.back()) {
        const int64_t steps = std::max<int64_t>(var.extent() / loop.lanes, 1);
        loop.copies = unrolled > 1 ? unrolled : accumulators_for(reduction, steps, copies.size());
      }
      const int64_t size = int64_t{loop.lanes} * loop.copies;
      loops.emplace_back(loop, Pieces(var, size, cascade.add_loop(ceil_div(var.extent(), size))));
    }
    Copies terms = copies;
    for (const auto& [loop, pieces] : std::views::reverse(loops)) terms = multiply(terms, loop, pieces);
    const std::vector<Exprs> values = expand({reduction.values[0]}, terms);
    const Exprs sums = cascade.run(terms.size() / unrolled, lanes, [&](Exprs state) {
      for (size_t i = 0; i < terms.size(); ++i) {
        Expr& sum = state[i / unrolled];
        sum = select(terms[i].fresh, accumulate(reduction.op, sum, values[i][0]), sum);
      }
      return state;
    });
    Exprs totals(copies.size());
    for (size_t i = 0; i < sums.size(); ++i) {
      Expr& total = totals[i / (sums.size() / copies.size())];
      total = total ? binary(reduction.op, total, sums[i]) : sums[i];
    }
    return totals;
  }

  // One element after the other, for combiners that may care about the order.
  std::vector<Exprs> lower_in_order(const Reduction& reduction, const Copies& copies, int lanes) {
    Copies terms = copies;
    Exprs counters;
    // The loads of a short one are then neighbours, which shuffles can share.
    const int size = kernel::code_size(Exprs(reduction.combined.begin(), reduction.combined.end())) +
                     kernel::code_size(Exprs(reduction.values.begin(), reduction.values.end()));
    const bool unrolls =
        options_.scalar || (lanes > 1 && reduction.points() * std::ssize(copies) * size <= kMostUnrolledCode);
    for (Expr var : reduction.vars) {
      const Loop loop{var, 1, unrolls ? static_cast<int>(var.extent()) : 1};
      const Pieces pieces(var, loop.copies);
      counters.push_back(pieces.number);
      terms = multiply(terms, loop, pieces);
    }
    return fold_in_order(reduction, copies, terms, counters, lanes);
  }

  const Target& target_;
  NestOptions options_;
  VectorCost cost_;
};

}  // namespace

Pieces::Pieces(Expr var, int64_t size) : Pieces(var, size, loop_var(var.pool(), ceil_div(var.extent(), size))) {}

Pieces::Pieces(Expr var, int64_t piece_size, Expr piece_number)
    : size(std::min(piece_size, var.extent())),
      number(piece_number),
      start(last_moved_back(number, size, var.extent())),
      overlap(kernel::max_index(number * size - (var.extent() - size), var.like(0))) {}

Expr Pieces::is_fresh(Expr offset) const { return in_range(offset - overlap, size); }

Block Nest::loops(size_t first) const {
  Block body = write;
  for (size_t i = counters.size(); i-- > first;) body = for_all(counters[i], std::move(body));
  return body;
}

Expansion expand_loops(const Target& target, const std::vector<Loop>& loops, const kernel::Stores& stores,
                       const NestOptions& options) {
  Expansion expansion;
  Copies copies = {{{}, stores[0].index.pool().boolean(true)}};
  for (const Loop& loop : loops) {
    const Pieces pieces(loop.var, int64_t{loop.lanes} * loop.copies);
    expansion.counters.push_back(pieces.number);
    copies = multiply(copies, loop, pieces);
  }
  const std::vector<Exprs> roots = VectorExpander(target, options).expand(roots_of(stores), copies);
  for (size_t i = 0; i < copies.size(); ++i) {
    for (size_t j = 0; j < stores.size(); ++j) {
      const Expr guard = roots[i][3 * j + 2] & (options.once ? copies[i].fresh : copies[i].inside);
      expansion.stores.push_back({stores[j].buffer, roots[i][3 * j], roots[i][3 * j + 1], guard});
    }
  }
  return expansion;
}

Nest Expansion::nest(const Target& target) const { return {counters, {{.stores = use_whole_vectors(stores, target)}}}; }

}  // namespace canter::cpu
