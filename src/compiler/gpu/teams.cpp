// schedule_teams(). The axes down to the outermost long reduction choose a team, which does that reduction together.
// Its members then share out the axes down to the next one, and each loops over the rest.
//
//   for each team, several to a workgroup:     // One point of the outer axes. Without a reduction, a team is one
//   invocation.
//     each member sums its share of the reduction; then they combine those through shared memory
//     for each member's share of the next axes:
//       for each point of the rest:  store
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

constexpr int64_t kLongReduction = 16;  // A shorter one may be done again by each invocation that wants it.
constexpr int kMostUnrolledCode = 1000;
constexpr int64_t kSquareSide = 16;
constexpr int64_t kSharedColumns = 4;

int64_t power_of_two(int64_t size, int64_t most) {
  return std::min(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(size, 1)))), most);
}

int64_t distance(Expr load, Expr var) { return std::abs(stride_of(load[0], var).value_or(2)); }

class TeamBuilder {
 public:
  TeamBuilder(const Kernel& kernel, const Target& target)
      : kernel_(kernel),
        target_(target),
        pool_(*kernel.pool),
        stores_(kernel.stores),
        copies_({{{}, pool_.boolean(true)}}) {}

  Shader build() && {
    if (kernel_.tile) team_.vars = kernel_.tile->vars;
    unroll_short_axes();
    find_levels();
    choose_team();
    const int64_t teams = group_size_ / team_.size;
    const Exprs counted = cut_squares();
    Shader shader(kernel_.pool, kernel_.buffer_count, ceil_div(product(extents_of(counted)), teams), group_size_,
                  {"teams", {{"team_size", team_.size}}});
    team_.number = side_by_side_ ? floor_div(shader.invocation, team_.size) : floor_mod(shader.invocation, teams);
    team_.member = side_by_side_ ? floor_mod(shader.invocation, team_.size) : floor_div(shader.invocation, teams);
    team_.subgroups = target_.gpu.subgroups && teams == 1;
    Expr exists = Shader::bind(counted, shader.group * teams + team_.number, shader.body);
    for (const auto& [var, place] : squared_) exists = exists & Shader::bind({var}, place, shader.body);
    for (Expr var : outer_) team_.vars |= var->vars;

    Statement write{.stores = TeamExpander(&shader, team_).expand_stores(stores_, copies_)};
    const Expr trip = loop_var(pool_, ceil_div(product(extents_of(shared_)), team_.size));
    Block each_trip;
    exists = exists & Shader::bind(shared_, trip * team_.size + team_.member, each_trip);
    for (kernel::Store& store : write.stores) store.guard = store.guard & exists;
    Block inner = {std::move(write)};
    for (auto var = looped_.rbegin(); var != looped_.rend(); ++var) inner = for_all(*var, std::move(inner));
    std::ranges::move(inner, std::back_inserter(each_trip));
    std::ranges::move(for_all(trip, std::move(each_trip)), std::back_inserter(shader.body));
    return shader;
  }

 private:
  void unroll(Expr var) {
    kernel::Copies more;
    for (const kernel::Copy& copy : copies_) {
      for (int64_t i = 0; i < var.extent(); ++i) more.emplace_back(copy).values.emplace_back(var, pool_.index(i));
    }
    copies_ = std::move(more);
    team_.vars |= var->vars;
  }

  bool can_unroll(int64_t count) const {
    return kernel::code_size(kernel::roots_of(stores_)) * std::ssize(copies_) * count <= kMostUnrolledCode;
  }

  void unroll_short_axes() {
    const bool reduces = !kernel::outermost_reductions(kernel::roots_of(stores_)).empty();
    for (size_t i : reduces ? short_axes(kernel_.axes) : std::vector<size_t>()) {
      if (can_unroll(kernel_.axes[i].var.extent())) unroll(kernel_.axes[i].var);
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

  // Neighbouring invocations should read neighbouring elements, whether those belong to one team or to several.
  void choose_team() {
    const int64_t most = full_group(target_);
    const int64_t points = product(extents_of(outer_));
    group_size_ = std::max<int64_t>(power_of_two(points, most), 32);
    if (!longest_) return;
    const kernel::Reduction reduction(longest_);
    const Walk walk(longest_);
    const Expr largest = largest_load(reduction.values[0]);
    const int64_t runs = reduction.points() / walk.run;
    const int64_t width = product(extents_of(shared_));
    side_by_side_ = width > 1 || outer_.empty() || !largest || !largest.uses(outer_.back()) ||
                    distance(largest, walk.vars.back()) * walk.run < distance(largest, outer_.back());
    if (side_by_side_) {
      team_.size = power_of_two(std::max(runs, width) / 4, points >= 512 && width <= 1024 ? 64 : most);
      group_size_ = std::max<int64_t>(team_.size, 64);
      if (width == 1 && team_.size > 1) share_operand(reduction.values[0]);
    } else {
      team_.size = power_of_two(std::min(runs / 16, 32768 / points), most / power_of_two(points, 32));
      group_size_ = std::max(group_size_, std::min(most, team_.size * 32));
    }
  }

  // A GEMV reads its small operand once for several columns.
  void share_operand(Expr term) {
    if (outer_.empty() || !term.is(Kind::Mul) || copies_.size() > 2 || !can_unroll(kSharedColumns * Walk(longest_).run))
      return;
    const Expr column = outer_.back();
    if (column.extent() % kSharedColumns != 0 || column.extent() < 1024 ||
        (term[0].uses(column) && term[1].uses(column)))
      return;
    outer_.back() = pool_.fresh_var(column.extent() / kSharedColumns);
    const Expr offset = pool_.fresh_var(kSharedColumns);
    kernel::Substitution cut(column, outer_.back() * kSharedColumns + offset);
    stores_ = substitute(stores_, cut);
    unroll(offset);
  }

  // The variables that count the teams. Where a load runs across the stores, they go square by square.
  Exprs cut_squares() {
    const Expr largest = longest_ || outer_.size() < 2 ? Expr() : largest_load(stores_[0].value);
    if (!largest || distance(largest, outer_.back()) < kSquareSide) return outer_;
    const auto across = std::ranges::find_if(outer_, [&](Expr var) { return distance(largest, var) == 1; });
    if (across == outer_.end() || std::min(across->extent(), outer_.back().extent()) < 4 * kSquareSide) return outer_;
    Exprs counted = outer_;
    for (const size_t i : {static_cast<size_t>(across - outer_.begin()), outer_.size() - 1}) {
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
  Exprs outer_, shared_, looped_;  // The axes that are not unrolled.
  Expr longest_;                   // Of the teams' reductions.
  Team team_;
  bool side_by_side_ = true;  // A team's members are neighbours.
  int64_t group_size_ = 0;
  std::vector<std::pair<Expr, Expr>> squared_;
};

}  // namespace

Shader schedule_teams(const Kernel& kernel, const Target& target) { return TeamBuilder(kernel, target).build(); }

}  // namespace canter::gpu
