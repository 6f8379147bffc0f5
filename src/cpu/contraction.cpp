// schedule_contraction(). A task takes a block of rows and a panel of columns. For each block of steps it packs
// the panel, computing whatever makes that operand, and has the tile helper add the products to totals in scratch
// while it prefetches the next panel's source. The rest of the kernel, its epilogue, then runs on the totals.
#include <algorithm>

#include "cpu/contraction_helpers.h"
#include "cpu/contraction_roles.h"
#include "cpu/panel.h"
#include "cpu/schedule.h"
#include "cpu/vector_cost.h"
#include "kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::ceil_div;
using kernel::extents_of;
using kernel::Kernel;
using kernel::Linear;
using kernel::round_up;
using kernel::Substitution;

constexpr int64_t kLineBytes = 64;

class ContractionBuilder {
 public:
  ContractionBuilder(const Kernel& kernel, const Roles& roles, const Target& target)
      : kernel_(kernel),
        roles_(roles),
        target_(target),
        pool_(*kernel.pool),
        procedure_(kernel.pool, kernel.buffer_count),
        type_(roles.reduce->type),
        lanes_(target.lanes(type_)),
        tile_(tile_rows(target, roles.vectors)),
        pitch_(int64_t{lanes_} * roles.vectors),
        width_(std::min(pitch_, roles.column.extent())),
        rows_(product(extents_of(roles.rows))) {}

  Procedure build() && {
    cut_steps();
    const Expr task = cut_tasks();
    const int64_t slab_rows = step_block_.is(Kind::Var) ? block_rows_ : std::min(block_rows_, kSlabRows);
    const int64_t bytes = bytes_of(type_);
    panel_ = procedure_.add_scratch(round_up(steps_, lanes_) * pitch_ * bytes);
    totals_ = procedure_.add_scratch(round_up(slab_rows, 8) * pitch_ * bytes);
    row_table_ = procedure_.add_scratch(block_rows_ * 8);
    step_table_ = procedure_.add_scratch(steps_ * 8);
    header_ = procedure_.add_scratch(kHeaderFields * int64_t{8});

    const Expr slab = loop_var(pool_, ceil_div(block_rows_, slab_rows));
    const Expr rows_left = kernel::min_index(-first_row_ + rows_, block_rows_) - slab * slab_rows;
    const Expr slab_size = kernel::clamp_index(rows_left, 0, slab_rows);
    const std::optional<Lookahead> rows_ahead = look_ahead_in_rows(first_row_ + slab * slab_rows, slab_rows);
    const Lookahead ahead = rows_ahead ? *rows_ahead : look_ahead(task);
    const Expr prefetched = rows_ahead ? pool_.index(0) : slab * (slab_rows / tile_ * ahead.each);
    Block each_slab = multiply(slab * slab_rows, slab_size, ahead, prefetched);
    const Expr is_last = floor_div(step_block_ + 1, step_block_.extent());
    append(each_slab, finish(first_row_ + slab * slab_rows, slab_rows, slab_size, is_last));

    Block each_step_block = write_step_table();
    append(each_step_block, pack());
    append(each_step_block, ahead.writing);
    append(each_step_block, for_all(slab, std::move(each_slab)));
    Block body = write_row_table();
    append(body, for_all(step_block_, std::move(each_step_block)));
    procedure_.body = {procedure_.for_tasks(task, std::move(body))};
    procedure_.grain = grain_for(procedure_.tasks, work_of(kernel_).operations / 4);
    return std::move(procedure_);
  }

 private:
  // Cuts the reduction into blocks whose panel leaves room in the second-level cache.
  void cut_steps() {
    const auto vars = kernel::Reduction(roles_.reduce).vars;
    int64_t room = std::clamp(target_.cache_bytes / 8 / (pitch_ * bytes_of(type_)), int64_t{64}, kMostSteps);
    Ints sizes(vars.size());
    Ints counts(vars.size());
    for (size_t i = vars.size(); i-- > 0;) {
      counts[i] = ceil_div(vars[i].extent(), room);
      sizes[i] = ceil_div(vars[i].extent(), counts[i]);
      room = counts[i] == 1 ? room / sizes[i] : 1;
    }
    steps_ = product(sizes);
    step_block_ = loop_var(pool_, product(counts));
    const Exprs digits = kernel::unflatten(step_block_, counts);
    Exprs offsets;
    Exprs overlaps;
    for (size_t i = 0; i < vars.size(); ++i) {
      const Pieces pieces(vars[i], sizes[i], digits[i]);
      offsets.push_back(loop_var(pool_, sizes[i]));
      overlaps.push_back(pieces.overlap);
      if (sizes[i] > 1) step_loops_.push_back({offsets.back()});
      bindings_.emplace_back(vars[i], pieces.start + offsets.back());
    }
    step_ = kernel::flatten(pool_, offsets, sizes);
    skipped_steps_ = kernel::flatten(pool_, overlaps, sizes);
  }

  // Blocks of rows are as long as they can be while every thread gets an even share.
  Expr cut_tasks() {
    Ints counts = extents_of(roles_.outer);
    const int64_t panels = ceil_div(roles_.column.extent(), width_);
    const int64_t others = product(counts) * panels;
    int64_t blocks = ceil_div(rows_, kMostRows);
    auto is_even = [&](int64_t tasks) { return tasks % target_.threads == 0 || tasks >= int64_t{8} * target_.threads; };
    while (!is_even(others * blocks) && ceil_div(rows_, blocks + 1) >= int64_t{2} * tile_) ++blocks;
    block_rows_ = round_up(ceil_div(rows_, blocks), tile_);
    counts.insert(counts.end(), {ceil_div(rows_, block_rows_), panels});

    const Expr task = loop_var(pool_, product(counts));
    const Exprs digits = kernel::unflatten(task, counts);
    for (size_t i = 0; i < roles_.outer.size(); ++i) bindings_.emplace_back(roles_.outer[i], digits[i]);
    first_row_ = digits[digits.size() - 2] * block_rows_;
    columns_.emplace(roles_.column, width_, digits.back());
    return task;
  }

  // Puts the kernel's variables in terms of this task's. `row` and `column` may be null.
  Substitution localize(Expr row, Expr column) const {
    Substitution substitution;
    for (const auto& [var, value] : bindings_) substitution.set(var, value);
    if (column) substitution.set(roles_.column, columns_->start + column);
    if (!row) return substitution;
    const Exprs digits = kernel::unflatten(row, extents_of(roles_.rows));
    for (size_t i = 0; i < digits.size(); ++i) substitution.set(roles_.rows[i], digits[i]);
    return substitution;
  }

  kernel::Store store(int buffer, Expr index, Expr value) const {
    return {buffer, index, value->type == Scalar::Index ? from_index(value, Scalar::I64) : value, pool_.boolean(true)};
  }

  int lanes_within(int64_t extent) const { return cpu::lanes_within(target_, lanes_, extent); }

  Block write_row_table() {
    Linear index(roles_.direct[0]);
    take_step_terms(index, roles_);
    const Expr row = pool_.fresh_var(block_rows_);
    return build_nest(
               target_, {{row}},
               {store(row_table_, row, localize(kernel::min_index(first_row_ + row, rows_ - 1), {})(index.build()))})
        .loops();
  }

  Block write_step_table() {
    Linear index(roles_.direct[0]);
    const Expr offset = localize({}, {})(take_step_terms(index, roles_).value_or(Expr()));
    std::vector<Loop> loops = step_loops_;
    const bool plain = stride_of(offset, loops.back().var).has_value();
    loops.back().lanes = plain ? std::min(lanes_within(loops.back().var.extent()), target_.lanes(Scalar::I64)) : 1;
    Block block = build_nest(target_, loops, {store(step_table_, step_, offset)}).loops();
    block.push_back({.stores = {store(header_, pool_.index(kStepCount), -skipped_steps_ + steps_),
                                store(header_, pool_.index(kKeep), -kernel::min_index(step_block_, 1))}});
    return block;
  }

  Block pack() {
    const Panel panel{panel_, type_, roles_.vectors, width_, step_loops_, step_, steps_, pool_.index(0)};
    const Expr element = roles_.transposes ? with_prefetch(roles_.packed, roles_.column, 2) : roles_.packed;
    auto at = [&](Expr column) { return localize({}, column)(element); };
    return roles_.transposes ? pack_by_steps(procedure_, target_, panel, at) : pack_by_columns(target_, panel, at);
  }

  // What the tile helper prefetches, so that the next panel's source arrives while this panel is multiplied.
  struct Lookahead {
    int source = 0;
    int table = 0;
    int shift = 63;
    int64_t each = 0;
    int64_t last = 0;
    Block writing;
    Expr start;  // The byte of the source that the table's offsets count from, if not the first.
  };

  // A tall operand with short rows, each used for one narrow panel, streams past faster than the hardware prefetches
  // the rows of a tile. So the slab's tiles prefetch those that come a little later, which lie in one run.
  std::optional<Lookahead> look_ahead_in_rows(Expr first_row, int64_t slab_rows) {
    const int64_t bytes = bytes_of(type_);
    const bool is_tall = rows_ > kMostRows && roles_.direct->ints[0] * bytes > 2 * target_.cache_bytes;
    const bool is_dense = roles_.rows.size() == 1 && stride_of(roles_.direct[0], roles_.rows[0]) == steps_;
    if (!is_tall || !is_dense || step_block_.is(Kind::Var) || roles_.column.extent() > 2 * pitch_) return std::nullopt;

    Lookahead ahead{.source = static_cast<int>(roles_.direct->imm), .shift = 0};
    while ((tile_ * bytes << (ahead.shift + 1)) <= kLineBytes) ++ahead.shift;
    ahead.each = ceil_div(steps_, int64_t{1} << ahead.shift);
    ahead.last = (slab_rows / tile_ - 1) * ahead.each;
    const Expr entry = pool_.fresh_var(ahead.last + ahead.each);
    ahead.table = procedure_.add_scratch(entry.extent() * 8);
    const Expr offset = entry * (tile_ * bytes << ahead.shift);
    ahead.writing =
        build_nest(target_, {{entry, lanes_within(entry.extent())}}, {store(ahead.table, entry, offset)}).loops();
    Linear row_start(roles_.direct[0]);
    take_step_terms(row_start, roles_);
    ahead.start = localize(first_row + int64_t{2} * tile_, {})(row_start.build()) * bytes;
    return ahead;
  }

  Lookahead look_ahead(Expr task) {
    const Expr source = largest_load(roles_.packed);
    const Expr along = roles_.transposes ? kernel::Reduction(roles_.reduce).vars.back() : roles_.column;
    const int64_t bits = !source ? 0 : (source.is(Kind::Load) ? bits_of(source->type) : 4);
    const int64_t stride = source ? stride_of(source[0], along).value_or(0) * bits : 0;
    if (stride <= 0 || stride > 64 || source->ints[0] * bits / 8 < target_.cache_bytes / 2 || rows_ > kMostRows)
      return {static_cast<int>(roles_.direct->imm), step_table_};

    const int64_t per_line = 512 / stride;
    const int64_t run = ceil_div(roles_.transposes ? steps_ : width_, per_line);
    const int64_t lines = run * (roles_.transposes ? width_ : steps_);
    const int64_t tiles = block_rows_ / tile_;
    Lookahead ahead{.source = static_cast<int>(source->imm), .shift = 0};
    while (tiles * (steps_ >> (ahead.shift + 1)) >= lines) ++ahead.shift;
    ahead.each = ceil_div(steps_, int64_t{1} << ahead.shift);
    ahead.last = std::min(lines, (tiles - 1) * ahead.each);
    const Expr entry = pool_.fresh_var(ahead.last + ahead.each);
    ahead.table = procedure_.add_scratch(entry.extent() * 8);

    const Expr line = kernel::min_index(entry, lines - 1);
    const Expr across = floor_div(line, run);
    const Expr within = floor_mod(line, run) * per_line;
    const Expr next =
        kernel::min_index(task * step_block_.extent() + step_block_ + 1, task.extent() * step_block_.extent() - 1);
    Substitution later;
    if (task.is(Kind::Var)) later.set(task, floor_div(next, step_block_.extent()));
    if (step_block_.is(Kind::Var)) later.set(step_block_, floor_mod(next, step_block_.extent()));
    Exprs step_vars;
    for (const Loop& loop : step_loops_) step_vars.push_back(loop.var);
    const Exprs digits = kernel::unflatten(roles_.transposes ? within : across, extents_of(step_vars));
    for (size_t i = 0; i < digits.size(); ++i) later.set(step_vars[i], digits[i]);
    const Expr byte = floor_div(later(localize({}, roles_.transposes ? across : within)(source[0])) * bits, 8);
    const Loop loop{entry, lanes_within(entry.extent())};
    ahead.writing = build_nest(target_, {loop}, {store(ahead.table, entry, byte)}).loops();
    return ahead;
  }

  // `done` is how many prefetches the tiles before these have taken.
  Block multiply(Expr first, Expr rows, const Lookahead& ahead, Expr done) {
    const Expr zero = pool_.index(0);
    done = kernel::min_index(done, ahead.last);
    const Statement header{.stores = {store(header_, pool_.index(kAheadShift), pool_.index(ahead.shift)),
                                      store(header_, pool_.index(kAheadEach), pool_.index(ahead.each)),
                                      store(header_, pool_.index(kAheadLast), -done + ahead.last)}};
    const Statement call{.form = Statement::Form::Call,
                         .end = floor_div(rows + (tile_ - 1), tile_),
                         .callee = procedure_.add_helper({kernel::Reduction(roles_.reduce).values[0].is(Kind::Mul)
                                                              ? Helper::Job::MultiplyTiles
                                                              : Helper::Job::MultiplyPairs,
                                                          type_, roles_.vectors}),
                         .pointers = {{static_cast<int>(roles_.direct->imm), type_, zero},
                                      {panel_, type_, skipped_steps_ * pitch_},
                                      {totals_, type_, zero},
                                      {row_table_, Scalar::I64, first},
                                      {step_table_, Scalar::I64, skipped_steps_},
                                      {header_, Scalar::I64, zero},
                                      {ahead.source, Scalar::I8, ahead.start ? ahead.start : zero},
                                      {ahead.table, Scalar::I64, done}}};
    return {header, call};
  }

  // The epilogue for `count` rows from `first`, if `is_last` is 1.
  Block finish(Expr first, int64_t most, Expr count, Expr is_last) {
    const Expr row = pool_.fresh_var(most);
    const Expr column = pool_.fresh_var(width_);
    // Only whole vectors of rows reach past the last one, and they are masked.
    Substitution substitution =
        localize(roles_.by_rows ? first + row : kernel::min_index(first + row, rows_ - 1), column);
    Expr total = load(totals_, type_, round_up(most, 8) * pitch_, row * pitch_ + column, true);
    const Expr init = kernel::Reduction(roles_.reduce).inits[0];
    if (init != init.like(0)) total = substitution(init) + total;
    substitution.set(result(roles_.reduce, 0, type_), total);
    kernel::Stores stores = substitute(kernel_.stores, substitution);
    for (kernel::Store& each : stores)
      each.guard = kernel_.in_place ? each.guard & columns_->is_fresh(column) : each.guard;
    count = kernel::min_index(count, is_last * most);
    if (roles_.by_rows) return finish_by_rows(std::move(stores), row, column, count);
    const Nest nest = build_nest(target_, {{column, lanes_within(width_)}}, stores, {.once = kernel_.in_place});
    return {for_range(row, pool_.index(0), count, nest.loops())};
  }

  // Squares of totals are transposed in registers, if the epilogue is short enough to be copied for each column.
  Block finish_by_rows(kernel::Stores stores, Expr row, Expr column, Expr count) {
    const int side = std::min(lanes_, 8);
    const Expr square = pool_.fresh_var(ceil_div(row.extent(), side));
    const Expr offset = pool_.fresh_var(side);
    Substitution cut(row, square * side + offset);
    stores = substitute(stores, cut);
    const Expr exists = from_index(square * side + offset, Scalar::I32) < from_index(count, Scalar::I32);
    for (kernel::Store& each : stores) each.guard = each.guard & exists;
    const int copies = width_ >= side && code_size(roots_of(stores)) < 48 ? side : 1;
    const Nest nest = build_nest(target_, {{column, 1, copies}, {offset, side}}, stores, {.once = kernel_.in_place});
    return for_all(nest.counters[0],
                   {for_range(square, pool_.index(0), floor_div(count + (side - 1), side), nest.write)});
  }

  const Kernel& kernel_;
  const Roles& roles_;
  const Target& target_;
  kernel::Pool& pool_;
  Procedure procedure_;
  Scalar type_;
  int lanes_;
  int tile_;       // Rows in a register tile.
  int64_t pitch_;  // Elements across a panel.
  int64_t width_;  // Those of them that are used.
  int64_t rows_;

  std::vector<std::pair<Expr, Expr>> bindings_;
  int64_t steps_ = 0;  // In a block.
  std::vector<Loop> step_loops_;
  Expr step_block_, step_, skipped_steps_;
  int64_t block_rows_ = 0;
  Expr first_row_;
  std::optional<Pieces> columns_;
  int panel_ = 0, totals_ = 0, row_table_ = 0, step_table_ = 0, header_ = 0;
};

}  // namespace

std::optional<Procedure> schedule_contraction(const Kernel& kernel, const Target& target) {
  const std::optional<Roles> roles = choose_roles(kernel, target);
  if (!roles) return std::nullopt;
  return ContractionBuilder(kernel, *roles, target).build();
}

}  // namespace canter::cpu
