// schedule_teams(). The axes down to the outermost long reduction choose a team, which does that reduction together.
// Its members then share out the axes down to the next one, and each loops over the rest.
//
//   for each team, several to a workgroup:    // A point of the outer axes. With no reduction, it is one invocation.
//     each member sums its share of the reduction; then they combine those
//     for each member's share of the next axes:
//       for each point of the rest:  store
//
// An invocation takes up to 16 bytes of neighbouring elements at a time, along whichever axis they lie. A row that the
// team can hold in its registers is unrolled, so that it is loaded and computed once for all its uses.
#include <algorithm>
#include <bit>

#include "compiler/gpu/parallel.h"
#include "compiler/gpu/reductions.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;
using kernel::extents_of;
using kernel::Kernel;

constexpr int64_t kLongReduction = 16;       // A shorter one may be done again by each invocation that wants it.
constexpr int64_t kMostUnrolledCode = 1200;  // Operations.
constexpr int64_t kSquareSide = 16;
constexpr int64_t kSharedColumns = 4;
constexpr int64_t kLongestRun = 8;          // Of an outer axis.
constexpr int64_t kMostHeldPoints = 32;     // Of a row, in one member's registers.
constexpr int64_t kBusyInvocations = 1024;  // For each core.
constexpr int64_t kLineBytes = 64;          // The least that neighbouring invocations should read together.

int64_t power_of_two(int64_t size, int64_t most) {
  return std::min(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(size, 1)))), most);
}

int64_t distance(Expr load, Expr var) { return std::abs(stride_of(load[0], var).value_or(2)); }

// How many steps of `var` make one wide access of the load, or 1 if they are not neighbours.
int64_t steps_in_access(Expr load, Expr var) {
  const int64_t stride = stride_of(load[0], var).value_or(0);
  const int64_t bits = stride * element_bits(load);
  const bool is_dense = stride == 1 || (stride > 0 && bits == 32);
  return is_dense ? std::min(8 * kWidestAccess / bits, kLongestRun) : 1;
}

class TeamBuilder {
 public:
  TeamBuilder(const Kernel& kernel, const Target& target)
      : kernel_(kernel),
        target_(target),
        pool_(*kernel.pool),
        stores_(kernel.stores),
        copies_({{{}, pool_.boolean(true)}}) {}

  Shader build(const Prologue& prologue) && {
    if (kernel_.tile) team_.vars = kernel_.tile->vars;
    unroll_short_axes();
    find_levels();
    if (longest_) {
      choose_team();
    } else {
      choose_patch();
    }
    if (prologue) group_size_ = full_group(target_);
    config_.choices.emplace_back("team_size", team_.size);

    const int64_t teams = group_size_ / team_.size;
    const Exprs counted = cut_squares();
    Shader shader(kernel_.pool, kernel_.buffer_count, ceil_div(product(extents_of(counted)), teams), group_size_,
                  std::move(config_));
    if (prologue) prologue(shader);
    team_.stride = side_by_side_ ? 1 : teams;
    team_.number = side_by_side_ ? floor_div(shader.invocation, team_.size) : floor_mod(shader.invocation, teams);
    team_.member = side_by_side_ ? floor_mod(shader.invocation, team_.size) : floor_div(shader.invocation, teams);
    if (group_size_ >= target_.gpu.subgroup_size) team_.subgroup_size = target_.gpu.subgroup_size;
    Expr exists = Shader::bind(counted, shader.group * teams + team_.number, shader.body);
    for (const auto& [var, place] : squared_) exists = exists & Shader::bind({var}, place, shader.body);
    for (Expr var : outer_) team_.vars |= var->vars;
    add_stores(shader, exists);
    return shader;
  }

 private:
  void add_stores(Shader& shader, Expr exists) {
    const int64_t trips = ceil_div(product(extents_of(shared_)) / row_run_, team_.size);
    const Expr trip = loop_var(pool_, trips <= team_.unrolled_trips ? 1 : trips);
    kernel::Copies copies;
    for (kernel::Copy copy : copies_) {
      copy.fresh = exists;
      for (int64_t i = 0; i < trips / trip.extent(); ++i)
        add_run(copies, copy, shared_, (trip + i) * team_.size + team_.member, row_run_);
    }
    Block inner = {{.stores = TeamExpander(&shader, team_).expand_stores(stores_, copies)}};
    for (auto var = looped_.rbegin(); var != looped_.rend(); ++var) inner = for_all(*var, std::move(inner));
    append(shader.body, for_all(trip, std::move(inner)));
  }

  void unroll(Expr var) {
    kernel::Copies more;
    for (const kernel::Copy& copy : copies_) {
      for (int64_t i = 0; i < var.extent(); ++i) more.emplace_back(copy).values.emplace_back(var, pool_.index(i));
    }
    copies_ = std::move(more);
    unrolled_.push_back(var);
    team_.vars |= var->vars;
  }

  // The operations in the shader's code, if `var` were unrolled `count` times too.
  int64_t code_with(Expr var, int64_t count) const {
    int64_t size = 0;
    for (Expr node : kernel::post_order(kernel::roots_of(stores_))) {
      int64_t copies = node.uses(var) ? count : 1;
      for (Expr other : unrolled_) copies *= node.uses(other) ? other.extent() : 1;
      size += copies * cost_of(node);
    }
    return size;
  }

  // Has each team take up to `count` neighbours along an outer axis, as far as that divides and the code stays short.
  // `repeats` is how often the code is written out for other reasons. Returns how many it takes.
  int64_t take_runs(Expr& var, int64_t count, int64_t repeats = 1) {
    const bool may_have_tail = outer_.size() == 1 && !longest_;
    const auto suits = [&] {
      return (may_have_tail || var.extent() % count == 0) && code_with(var, count) * repeats <= kMostUnrolledCode &&
             std::ssize(copies_) * count <= target_.gpu_tuning.accumulators;
    };
    while (count > 1 && !suits()) count /= 2;
    if (count == 1) return 1;

    const int64_t extent = var.extent();
    const Expr offset = pool_.fresh_var(count);
    const Expr run = pool_.fresh_var(ceil_div(extent, count));
    kernel::Substitution cut(std::exchange(var, run), run * count + offset);
    // The tail has stores of its own, so that those of a whole run share one guard.
    const Expr is_whole = in_range(run, extent / count);
    const Expr is_in_tail = ~is_whole & in_range(offset, extent % count);
    kernel::Stores stores;
    for (const kernel::Store& store : substitute(stores_, cut)) {
      stores.push_back({store.buffer, store.index, store.value, store.guard & is_whole});
      if (extent % count != 0) stores.push_back({store.buffer, store.index, store.value, store.guard & is_in_tail});
    }
    stores_ = std::move(stores);
    unroll(offset);
    return count;
  }

  // The run to aim for. A kernel that could not fill the device with such runs does better with more invocations.
  int64_t choose_run(int64_t wanted, int64_t elements) {
    const bool is_large = elements >= wanted * target_.gpu_tuning.cores * kBusyInvocations / 8;
    return std::min(power_of_two(config_.choose(target_, "run", is_large ? wanted : 1, {1, kLongestRun}), kLongestRun),
                    wanted);
  }

  void unroll_short_axes() {
    const bool reduces = !kernel::outermost_reductions(kernel::roots_of(stores_)).empty();
    for (size_t i : reduces ? short_axes(kernel_.axes) : std::vector<size_t>()) {
      const Expr var = kernel_.axes[i].var;
      if (code_with(var, var.extent()) <= kMostUnrolledCode) unroll(var);
    }
    for (const kernel::Axis& axis : kernel_.axes) {
      if (!team_.vars[axis.var->imm]) outer_.push_back(axis.var);
    }
  }

  void find_levels() {
    kernel::VarSet axes = team_.vars;
    for (Expr var : outer_) axes |= var->vars;
    std::vector<size_t> levels = {outer_.size(), outer_.size()};
    Exprs reductions;
    for (Expr node : kernel::post_order(kernel::roots_of(stores_))) {
      if (!node.is(Kind::Reduce) || (node->vars & ~axes).any()) continue;
      if (kernel::Reduction(node).points() < kLongReduction && !kernel::Reduction(node).values[0]->reduces) continue;
      reductions.push_back(node);
      levels.push_back(level_of(node));
    }
    std::ranges::sort(levels);
    const auto next = std::ranges::upper_bound(levels, levels[0]);
    const auto middle = outer_.begin() + static_cast<std::ptrdiff_t>(next == levels.end() ? outer_.size() : *next);
    for (Expr reduce : reductions) {
      const bool longer = !longest_ || kernel::Reduction(reduce).points() > kernel::Reduction(longest_).points();
      if (level_of(reduce) == levels[0] && longer) longest_ = reduce;
      has_inner_reductions_ |= level_of(reduce) > levels[0];
      ++reductions_;
    }
    shared_.assign(outer_.begin() + static_cast<std::ptrdiff_t>(levels[0]), middle);
    looped_.assign(middle, outer_.end());
    outer_.resize(levels[0]);
  }

  size_t level_of(Expr reduce) const {
    size_t level = outer_.size();
    while (level > 0 && !reduce.uses(outer_[level - 1])) --level;
    return level;
  }

  // Without a long reduction, an invocation takes a run of the stores. Where a load runs across them, it takes a patch.
  void choose_patch() {
    const int64_t points = product(extents_of(outer_));
    if (!outer_.empty()) {
      const Expr largest = largest_load(stores_[0].value);
      if (largest && distance(largest, outer_.back()) >= kSquareSide) find_transposed_axis(largest);
      const int bits = std::min(8 * bytes_of(stores_[0].value->type), largest ? element_bits(largest) : 64);
      const int64_t run = choose_run(across_ ? 4 : std::min<int64_t>(8 * kWidestAccess / bits, kLongestRun), points);
      take_runs(outer_.back(), run);
      if (across_) take_runs(outer_[*across_], run);
    }
    group_size_ = std::max<int64_t>(power_of_two(product(extents_of(outer_)), full_group(target_)), 32);
  }

  void find_transposed_axis(Expr load) {
    const auto across = std::ranges::find_if(outer_, [&](Expr var) { return distance(load, var) == 1; });
    if (across != outer_.end() && std::min(across->extent(), outer_.back().extent()) >= 4 * kSquareSide)
      across_ = across - outer_.begin();
  }

  // Neighbouring invocations should read neighbouring elements, whether those belong to one team or to several.
  void choose_team() {
    const kernel::Reduction reduction(longest_);
    const Walk walk(longest_);
    const Expr largest = largest_load(reduction.values[0]);
    side_by_side_ = !shared_.empty() || outer_.empty() || !largest || !largest.uses(outer_.back()) ||
                    distance(largest, walk.vars.back()) * walk.run < distance(largest, outer_.back()) ||
                    (walk.run > 1 && walk.run < walk.vars.back().extent());
    if (side_by_side_) {
      choose_row_team(reduction, walk.run);
    } else {
      choose_column_team(reduction.points() / walk.run, walk.run, largest);
    }
  }

  void choose_row_team(const kernel::Reduction& reduction, int64_t run) {
    const int64_t points = product(extents_of(outer_));
    const int64_t width = product(extents_of(shared_));
    const bool has_simple_rest = !has_inner_reductions_ && looped_.empty();
    if (has_simple_rest && width % run == 0 && !shared_.empty() && code_with(shared_.back(), run) <= kMostUnrolledCode)
      row_run_ = run;
    const int64_t runs = std::max(reduction.points() / run, width / row_run_);
    const bool has_many_teams = points >= 512 && width <= 1024;
    const int64_t least = std::min<int64_t>(runs * run / 4, 32);
    team_.size = power_of_two(std::max(std::min(least, runs), runs / 4), has_many_teams ? 64 : full_group(target_));
    group_size_ = std::max<int64_t>(team_.size, 64);

    const int64_t trips = ceil_div(runs, team_.size);
    const int64_t held = trips * run * std::ssize(copies_);
    const bool is_reused = width > 1 || reductions_ > 1;
    if (is_reused && has_simple_rest && !reduction.values[0]->reduces && held <= kMostHeldPoints &&
        held * kernel::code_size(kernel::roots_of(stores_)) <= 2 * kMostUnrolledCode)
      team_.unrolled_trips = trips;
    if (!is_reused && team_.size > 1) share_operand(reduction.values[0], run);
  }

  // A GEMV reads its small operand once for several columns.
  void share_operand(Expr term, int64_t run) {
    if (outer_.empty() || outer_.back().extent() < 1024) return;
    const auto is_shared = [&](Expr node) { return is_load(node) && node->vars.any() && !node.uses(outer_.back()); };
    if (std::ranges::any_of(kernel::post_order({term}), is_shared))
      take_runs(outer_.back(), kSharedColumns, ceil_div(run, 2));
  }

  // The teams of a workgroup are neighbouring columns: as few as make a line, if that takes more cores.
  void choose_column_team(int64_t runs, int64_t run, Expr largest) {
    const int64_t most = full_group(target_);
    const int64_t elements = product(extents_of(outer_)) * runs;
    const int64_t column_bits = distance(largest, outer_.back()) * element_bits(largest);
    const int64_t columns =
        take_runs(outer_.back(), choose_run(steps_in_access(largest, outer_.back()), elements), run);
    const int64_t points = product(extents_of(outer_));
    const int64_t fewest_teams = power_of_two(std::min(8 * kLineBytes / (columns * column_bits), points), 32);
    const int64_t busy = target_.gpu_tuning.cores * kBusyInvocations;
    team_.size = power_of_two(std::min(runs / 8, busy / points), most / std::max<int64_t>(fewest_teams, 2));
    group_size_ = std::max<int64_t>(power_of_two(points * team_.size, most), 32);
  }

  // The variables that count the teams. Where a load runs across the stores, they go square by square.
  Exprs cut_squares() {
    if (!across_) return outer_;
    Exprs counted = outer_;
    for (const size_t i : {*across_, outer_.size() - 1}) {
      counted[i] = pool_.fresh_var(ceil_div(outer_[i].extent(), kSquareSide));
      counted.push_back(pool_.fresh_var(kSquareSide));
      squared_.emplace_back(outer_[i], counted[i] * kSquareSide + counted.back());
    }
    return counted;
  }

  const Kernel& kernel_;
  const Target& target_;
  kernel::Pool& pool_;
  kernel::Stores stores_;
  kernel::Copies copies_;
  Config config_ = {"teams"};
  Exprs unrolled_;
  Exprs outer_, shared_, looped_;  // The other axes.
  Expr longest_;                   // Of the teams' reductions.
  int reductions_ = 0;             // Those that are long.
  bool has_inner_reductions_ = false;
  int64_t row_run_ = 1;           // Points of the shared axes that a member takes together.
  std::optional<size_t> across_;  // The outer axis along which a transposed load runs.
  Team team_;
  bool side_by_side_ = true;  // A team's members are neighbours.
  int64_t group_size_ = 0;
  std::vector<std::pair<Expr, Expr>> squared_;
};

}  // namespace

Shader schedule_teams(const Kernel& kernel, const Target& target, const Prologue& prologue) {
  return TeamBuilder(kernel, target).build(prologue);
}

}  // namespace canter::gpu
