// schedule_gemm(): a tiled GEMM after BLIS. One operand is packed into panels. The other is read in place through a
// table of row offsets and one of K offsets, as in Dukhan's indirect convolution, so the same microkernel serves every
// layout. Narrow operands are read and packed several to a word (words.h).
//
//   parallel for each batch, block of M, panel of N:
//     for each block of K:                       // Sized so that the panel stays in L2.
//       pack the panel, computing its fused producer    // Unless it was packed beforehand (pack_weights.h).
//       for each slab of rows:                   // Its accumulators stay in L1.
//         microkernel, for each register tile    // It also prefetches the next panel's source.
//         after the last block of K, run the epilogue on the slab
#include <algorithm>

#include "compiler/cpu/gemm_roles.h"
#include "compiler/cpu/live_rows.h"
#include "compiler/cpu/microkernels.h"
#include "compiler/cpu/panel.h"
#include "compiler/cpu/schedule.h"
#include "compiler/cpu/vector_cost.h"
#include "compiler/cpu/words.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::ceil_div;
using kernel::extents_of;
using kernel::Kernel;
using kernel::Linear;
using kernel::round_up;
using kernel::Substitution;

constexpr int64_t kShortK = 256;        // Words.
constexpr int kMostEpilogueCode = 160;  // Instructions, in the copies for a whole row of a panel.

struct Blocking {
  int64_t block_k;  // At most.
  int64_t block_m;  // It is rounded up to whole register tiles.
};

// A panel takes an eighth of the second-level cache. Blocks of M are as long as they can be while every thread gets an
// even share.
Blocking choose_blocking(const Roles& roles, const Target& target, Config& config) {
  const int64_t panel_columns = int64_t{target.lanes(roles.reduce->type)} * roles.vectors;
  const int64_t panel_row_bytes = panel_columns * bytes_of(roles.reduce->type);
  const int64_t block_k = std::clamp(target.cpu.l2_bytes / 8 / panel_row_bytes, int64_t{64}, kMostBlockK);

  const int64_t m = product(extents_of(roles.rows));
  const int64_t tile = tile_rows(target, roles.multiplier);
  const int64_t tasks_for_each_block =
      product(extents_of(roles.outer)) * ceil_div(roles.column.extent(), panel_columns);
  // With no packing to pay for, a block is only as long as stays in cache from one panel to the next.
  const int64_t row_bytes = kernel::Reduction(roles.reduce).points() * bytes_of(roles.reduce->type);
  const int64_t prepacked_rows = std::clamp(target.cpu.l2_bytes / 4 / row_bytes, 5 * kSlabRows, kMostRows);
  // In rows, for the thread that has most to do.
  const auto time_with = [&](int64_t count) {
    constexpr int64_t kPanelRows = 6;  // What it costs to pack a panel, or to fetch a packed one.
    const int64_t rows = round_up(ceil_div(m, count), tile);
    return ceil_div(tasks_for_each_block * ceil_div(m, rows), target.threads) * (rows + kPanelRows);
  };
  int64_t blocks = ceil_div(m, roles.is_prepacked ? prepacked_rows : kMostRows);
  const int64_t most_blocks =
      std::min(ceil_div(m, tile),
               std::max(ceil_div(int64_t{8} * target.threads, tasks_for_each_block), round_up(blocks, target.threads)));
  for (int64_t count = blocks + 1; count <= most_blocks; ++count) {
    if (time_with(count) < time_with(blocks)) blocks = count;
  }

  config.choices.emplace_back("panel_vectors", roles.vectors);
  return {.block_k = config.choose(target, "block_k", block_k, {16, kMostBlockK}),
          .block_m = config.choose(target, "block_m", ceil_div(m, blocks), {1, std::min(m, kMostRows)})};
}

class GemmBuilder {
 public:
  GemmBuilder(const Kernel& kernel, const Roles& roles, const Blocking& blocking, const Target& target, Config config)
      : kernel_(kernel),
        roles_(roles),
        blocking_(blocking),
        target_(target),
        pool_(*kernel.pool),
        procedure_(kernel.pool, kernel.buffer_count, std::move(config)),
        type_(roles.reduce->type),
        operand_type_(roles.packed->type),
        lanes_(target.lanes(type_)),
        tile_(tile_rows(target, roles.multiplier)),
        pitch_(int64_t{lanes_} * roles.vectors),
        width_(std::min(pitch_, roles.column.extent())),
        rows_(product(extents_of(roles.rows))),
        live_rows_(kernel, roles.rows, /*closes_gaps=*/!roles.by_rows) {}

  Procedure build() && {
    cut_k();
    const Expr task = cut_tasks();
    const int64_t slab_rows = k_block_.is(Kind::Var) ? block_m_ : std::min(block_m_, round_up(kSlabRows, tile_));
    const int64_t bytes = bytes_of(type_);
    panel_ = roles_.is_prepacked ? prepacked_panel()
                                 : Pointer{procedure_.add_scratch(round_up(block_k_, lanes_) * pitch_ * bytes),
                                           operand_type_, pool_.index(0)};
    accumulators_ = procedure_.add_scratch(round_up(slab_rows, 8) * pitch_ * bytes);
    row_table_ = procedure_.add_scratch(block_m_ * 8);
    k_table_ = procedure_.add_scratch(block_k_ * 8);
    header_ = procedure_.add_scratch(kHeaderFields * int64_t{8});

    const Expr slab = loop_var(pool_, ceil_div(block_m_, slab_rows));
    const Expr rows_left = kernel::min_index(live_rows_.count() - first_row_, block_m_) - slab * slab_rows;
    const Expr slab_size = kernel::clamp_index(rows_left, 0, slab_rows);
    Block each_k_block = write_k_table();
    Block each_slab;
    if (roles_.is_prepacked) {
      each_slab = multiply_prepacked(slab * slab_rows, slab_size, slab_rows);
    } else {
      const std::optional<Lookahead> rows_ahead = look_ahead_in_rows(first_row_ + slab * slab_rows, slab_rows);
      const Lookahead ahead = rows_ahead ? *rows_ahead : look_ahead(task);
      const Expr prefetched = rows_ahead ? pool_.index(0) : slab * (slab_rows / tile_ * ahead.each);
      each_slab = multiply(slab * slab_rows, slab_size, ahead, prefetched);
      append(each_k_block, pack());
      append(each_k_block, ahead.writing);
    }
    const Expr is_last = floor_div(k_block_ + 1, k_block_.extent());
    append(each_slab, finish(first_row_ + slab * slab_rows, slab_rows, slab_size, is_last));

    append(each_k_block, for_all(slab, std::move(each_slab)));
    Block body = write_row_table();
    append(body, for_all(k_block_, std::move(each_k_block)));
    const Expr has_rows = in_range(live_rows_.count() - first_row_ - 1, rows_);
    if (!has_rows.is_constant(1)) body = {if_then(has_rows, std::move(body))};
    procedure_.body = {procedure_.for_tasks(task, std::move(body))};
    procedure_.grain = grain_for(procedure_.tasks, work_of(kernel_).operations / 4);
    return std::move(procedure_);
  }

 private:
  // Cuts the variables of K into blocks, from the innermost.
  void cut_k() {
    const auto vars = kernel::Reduction(roles_.reduce).vars;
    int64_t room = blocking_.block_k;
    Ints sizes(vars.size());
    Ints counts(vars.size());
    for (size_t i = vars.size(); i-- > 0;) {
      counts[i] = ceil_div(vars[i].extent(), room);
      sizes[i] = round_up(ceil_div(vars[i].extent(), counts[i]), i + 1 == vars.size() ? roles_.multiplier.words : 1);
      room = counts[i] == 1 ? room / sizes[i] : 1;
    }
    block_k_ = product(sizes);
    k_block_ = loop_var(pool_, product(counts));
    const Exprs digits = kernel::unflatten(k_block_, counts);
    Exprs offsets;
    Exprs overlaps;
    for (size_t i = 0; i < vars.size(); ++i) {
      const Pieces pieces(vars[i], sizes[i], digits[i]);
      offsets.push_back(loop_var(pool_, sizes[i]));
      overlaps.push_back(pieces.overlap);
      if (sizes[i] > 1) k_loops_.push_back({offsets.back()});
      bindings_.emplace_back(vars[i], pieces.start + offsets.back());
    }
    k_ = kernel::flatten(pool_, offsets, sizes);
    skipped_k_ = kernel::flatten(pool_, overlaps, sizes);
  }

  Expr cut_tasks() {
    // Axes that only choose among panels go inside the blocks of rows, which they share.
    Exprs outer;
    const auto goes_outside = [&](Expr var) { return !roles_.is_prepacked || roles_.direct.uses(var); };
    std::ranges::copy_if(roles_.outer, std::back_inserter(outer), goes_outside);
    const auto outside = std::ssize(outer);
    std::ranges::remove_copy_if(roles_.outer, std::back_inserter(outer), goes_outside);
    block_m_ = round_up(blocking_.block_m, tile_);
    Ints counts = extents_of(outer);
    counts.insert(counts.begin() + outside, ceil_div(rows_, block_m_));
    counts.push_back(ceil_div(roles_.column.extent(), width_));

    const Expr task = loop_var(pool_, product(counts));
    Exprs digits = kernel::unflatten(task, counts);
    first_row_ = digits[outside] * block_m_;
    digits.erase(digits.begin() + outside);
    for (size_t i = 0; i < outer.size(); ++i) bindings_.emplace_back(outer[i], digits[i]);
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

  // Then what is done once for each result is a large part of the work, and is worth more code.
  bool has_short_k() const { return roles_.is_prepacked && !k_block_.is(Kind::Var) && block_k_ <= kShortK; }

  int lanes_within(int64_t extent) const { return cpu::lanes_within(target_, lanes_, extent); }
  int table_lanes(int64_t extent) const { return std::min(lanes_within(extent), target_.lanes(Scalar::I64)); }

  Block write_row_table() {
    Linear index(roles_.direct[0]);
    take_k_terms(index, roles_);
    const Expr row = pool_.fresh_var(block_m_);
    const Expr offset = localize(live_rows_.position(first_row_ + row), {})(index.build());
    const bool plain =
        roles_.rows.size() == 1 && live_rows_.count().is(Kind::Const) && stride_of(index.build(), roles_.rows[0]);
    return build_nest(target_, {{row, plain ? table_lanes(block_m_) : 1}}, {store(row_table_, row, offset)}).loops();
  }

  Block write_k_table() {
    Linear index(roles_.direct[0]);
    const Expr offset = localize({}, {})(take_k_terms(index, roles_).value_or(Expr()));
    std::vector<Loop> loops = k_loops_;
    const bool plain = stride_of(offset, loops.back().var).has_value();
    loops.back().lanes = plain ? table_lanes(loops.back().var.extent()) : 1;
    Block block = build_nest(target_, loops, {store(k_table_, k_, offset)}).loops();
    block.push_back({.stores = {store(header_, pool_.index(kBlockK), -skipped_k_ + block_k_),
                                store(header_, pool_.index(kKeep), -kernel::min_index(k_block_, 1))}});
    return block;
  }

  Pointer prepacked_panel() const {
    Substitution at_start;
    for (const Loop& loop : k_loops_) at_start.set(loop.var, pool_.index(0));
    const LoadView view(roles_.packed);
    return {view.buffer, operand_type_, at_start(localize({}, pool_.index(0))(view.index))};
  }

  Block pack() {
    const Panel panel{panel_.buffer, operand_type_, roles_.vectors, width_, k_loops_, k_, block_k_, pool_.index(0)};
    const Expr element = roles_.transposes ? with_prefetch(roles_.packed, roles_.column, 2) : roles_.packed;
    auto at = [&](Expr column) { return localize({}, column)(element); };
    return roles_.transposes ? pack_by_k(procedure_, target_, panel, at) : pack_by_columns(target_, panel, at);
  }

  // What the microkernel prefetches: a table of byte offsets into `source`. Each tile takes the next `each` entries,
  // one for every 2^shift elements of K.
  struct Lookahead {
    int source = 0;
    int table = 0;
    int shift = 63;  // By default it never moves on from its first entry.
    int64_t each = 0;
    int64_t last = 0;  // The furthest entry that a tile starts at.
    Block writing;     // Fills the table.
    Expr start;        // The byte of the source that the offsets count from, if not the first.
  };

  // A tall operand with short rows, each used for one narrow panel, streams past faster than the hardware prefetches
  // the rows of a tile. So the slab's tiles prefetch those that come a little later, which lie in one run.
  std::optional<Lookahead> look_ahead_in_rows(Expr first_row, int64_t slab_rows) {
    const int64_t bytes = bytes_of(type_);
    const bool is_tall = rows_ > kMostRows && LoadView(roles_.direct).size * bytes > 2 * target_.cpu.l2_bytes;
    const bool is_dense = roles_.rows.size() == 1 && stride_of(roles_.direct[0], roles_.rows[0]) == block_k_;
    if (!is_tall || !is_dense || k_block_.is(Kind::Var) || roles_.column.extent() > 2 * pitch_) return std::nullopt;

    Lookahead ahead{.source = static_cast<int>(roles_.direct->imm), .shift = 0};
    while ((tile_ * bytes << (ahead.shift + 1)) <= kLineBytes) ++ahead.shift;
    ahead.each = ceil_div(block_k_, int64_t{1} << ahead.shift);
    ahead.last = (slab_rows / tile_ - 1) * ahead.each;
    const Expr entry = pool_.fresh_var(ahead.last + ahead.each);
    ahead.table = procedure_.add_scratch(entry.extent() * 8);
    const Expr offset = entry * (tile_ * bytes << ahead.shift);
    ahead.writing =
        build_nest(target_, {{entry, lanes_within(entry.extent())}}, {store(ahead.table, entry, offset)}).loops();
    Linear row_start(roles_.direct[0]);
    take_k_terms(row_start, roles_);
    ahead.start = localize(first_row + int64_t{2} * tile_, {})(row_start.build()) * bytes;
    return ahead;
  }

  // The cache lines that packing one panel reads, as runs along the source's contiguous direction. That is K for a
  // panel that is transposed while it is packed, and otherwise the columns.
  struct PanelSource {
    Expr load;
    int64_t element_bits;
    int64_t elements_in_line;
    int64_t lines_in_run;
    int64_t runs;

    int64_t lines() const { return lines_in_run * runs; }
  };

  // With a run-time length, a block may be nearly empty. Prefetching too soon costs less than not finishing.
  int64_t likely_rows() const {
    return live_rows_.count().is(Kind::Const) ? rows_ : std::min(ceil_div(rows_, 2), 2 * kSlabRows);
  }

  // Nothing if prefetching would not pay: the source is scattered or in cache, or the panel is used for long.
  std::optional<PanelSource> find_panel_source() const {
    constexpr int64_t kWidestStrideBits = 64;
    const Expr source = largest_load(roles_.packed);
    if (!source || likely_rows() > kMostRows) return std::nullopt;
    const int64_t element_bits = source.is(Kind::Load) ? bits_of(source->type) : 4;
    if (LoadView(source).size * element_bits / 8 < target_.cpu.l2_bytes / 2) return std::nullopt;

    const Expr contiguous = roles_.transposes ? kernel::Reduction(roles_.reduce).vars.back() : roles_.column;
    const int64_t stride_bits = stride_of(source[0], contiguous).value_or(0) * element_bits;
    if (stride_bits <= 0 || stride_bits > kWidestStrideBits) return std::nullopt;
    const int64_t elements_in_line = 8 * kLineBytes / stride_bits;
    const auto [run_length, runs] = roles_.transposes ? std::pair(block_k_, width_) : std::pair(width_, block_k_);
    return PanelSource{source, element_bits, elements_in_line, ceil_div(run_length, elements_in_line), runs};
  }

  // The byte of the source at which a line of the next panel starts. That is the panel of the next block of K, or after
  // the last, of the next task's first.
  Expr byte_in_next_panel(const PanelSource& source, Expr task, Expr line) const {
    const Expr run = floor_div(line, source.lines_in_run);
    const Expr along_run = floor_mod(line, source.lines_in_run) * source.elements_in_line;
    const auto [k, column] = roles_.transposes ? std::pair(along_run, run) : std::pair(run, along_run);

    const int64_t blocks = k_block_.extent();
    const Expr next_panel = kernel::min_index(task * blocks + k_block_ + 1, task.extent() * blocks - 1);
    Substitution in_next_panel;
    if (task.is(Kind::Var)) in_next_panel.set(task, floor_div(next_panel, blocks));
    if (k_block_.is(Kind::Var)) in_next_panel.set(k_block_, floor_mod(next_panel, blocks));
    Exprs k_vars;
    for (const Loop& loop : k_loops_) k_vars.push_back(loop.var);
    const Exprs digits = kernel::unflatten(k, extents_of(k_vars));
    for (size_t i = 0; i < digits.size(); ++i) in_next_panel.set(k_vars[i], digits[i]);

    const Expr element = in_next_panel(localize({}, column)(source.load[0]));
    return floor_div(element * source.element_bits, 8);
  }

  // Spreads the next panel's lines over the tiles of this one, as thinly as still covers them all.
  Lookahead look_ahead(Expr task) {
    const std::optional<PanelSource> source = find_panel_source();
    if (!source) return {.source = LoadView(roles_.direct).buffer, .table = k_table_};  // What it reads anyway.

    const int64_t tiles = ceil_div(std::min(block_m_, likely_rows()), tile_);
    Lookahead ahead{.source = LoadView(source->load).buffer, .shift = 0};
    while (tiles * (block_k_ >> (ahead.shift + 1)) >= source->lines()) ++ahead.shift;
    ahead.each = ceil_div(block_k_, int64_t{1} << ahead.shift);
    ahead.last = std::min(source->lines(), (block_m_ / tile_ - 1) * ahead.each);

    const Expr entry = pool_.fresh_var(ahead.last + ahead.each);
    ahead.table = procedure_.add_scratch(entry.extent() * 8);
    const Expr byte = byte_in_next_panel(*source, task, kernel::min_index(entry, source->lines() - 1));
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
    return {header,
            call(roles_.multiplier, floor_div(rows + (tile_ - 1), tile_), first, zero,
                 {ahead.source, Scalar::I8, ahead.start ? ahead.start : zero}, {ahead.table, Scalar::I64, done})};
  }

  // The next panel follows this one in memory, and each tile prefetches its share of that. Short tiles take the last
  // rows, if a whole one would be much waste.
  Block multiply_prepacked(Expr first, Expr rows, int64_t most_rows) {
    constexpr int64_t kFewTiles = 32;
    const int64_t likely = std::min(block_m_, likely_rows());
    const int64_t bytes = block_k_ * pitch_ * bytes_of(type_);
    const int64_t steps = block_k_ * (roles_.vectors / tile_vectors(target_, roles_.vectors));
    const int64_t each_step = ceil_div(bytes, ceil_div(likely, tile_) * steps);
    const Statement header{.stores = {store(header_, pool_.index(kAheadEach), pool_.index(each_step * steps)),
                                      store(header_, pool_.index(kAheadStep), pool_.index(each_step))}};
    const auto tiles_from = [&](Microkernel multiplier, Expr count, Expr skipped) {
      multiplier.overwrites = has_short_k();
      const Expr done = floor_div(first + skipped, tile_) * (each_step * steps);
      const Pointer ahead = {panel_.buffer, Scalar::I8, panel_.index * bytes_of(type_) + bytes + done};
      return call(multiplier, count, first, skipped, ahead, {k_table_, Scalar::I64, pool_.index(0)});
    };
    const bool has_remainder = !live_rows_.count().is(Kind::Const) || (rows_ + 1) / 2 % 3 != 0;
    if (tile_ != 6 || !has_remainder || likely > kFewTiles * tile_ || most_rows < int64_t{2} * tile_)
      return {header, tiles_from(roles_.multiplier, floor_div(rows + (tile_ - 1), tile_), pool_.index(0))};

    const Expr pairs = floor_div(rows + 1, 2);
    const Expr short_tiles = kernel::min_index(floor_mod(pairs * 2, 3), pairs);
    const Expr whole_tiles = floor_div(kernel::max_index(pairs - short_tiles * 2, pool_.index(0)), 3);
    Microkernel shorter = roles_.multiplier;
    shorter.is_short = true;
    return {header, tiles_from(roles_.multiplier, whole_tiles, pool_.index(0)),
            tiles_from(shorter, short_tiles, whole_tiles * tile_)};
  }

  // Multiplies `tiles` of the slab that starts at the block's row `first`, after its `skipped` rows.
  Statement call(const Microkernel& multiplier, Expr tiles, Expr first, Expr skipped, Pointer ahead, Pointer offsets) {
    const Expr zero = pool_.index(0);
    return {.form = Statement::Form::Call,
            .end = tiles,
            .callee = procedure_.add_microkernel(multiplier),
            .pointers = {{LoadView(roles_.direct).buffer, operand_type_, zero},
                         {panel_.buffer, operand_type_, panel_.index + skipped_k_ * pitch_},
                         {accumulators_, type_, skipped * pitch_},
                         {row_table_, Scalar::I64, first + skipped},
                         {k_table_, Scalar::I64, skipped_k_},
                         {header_, Scalar::I64, zero},
                         ahead,
                         offsets}};
  }

  // The epilogue for `count` rows from `first`, if `is_last` is 1.
  Block finish(Expr first, int64_t most, Expr count, Expr is_last) {
    const Expr row = pool_.fresh_var(most);
    const Expr column = pool_.fresh_var(width_);
    // Only whole vectors of rows reach past the last one, and they are masked.
    Substitution substitution = localize(roles_.by_rows ? first + row : live_rows_.position(first + row), column);
    Expr total = load(accumulators_, type_, round_up(most, 8) * pitch_, row * pitch_ + column, true);
    const Expr init = kernel::Reduction(roles_.reduce).inits[0];
    if (init != init.like(0)) total = substitution(init) + total;
    substitution.set(result(roles_.reduce, 0, type_), total);
    kernel::Stores stores = substitute(kernel_.stores, substitution);
    for (kernel::Store& each : stores)
      each.guard = kernel_.in_place ? each.guard & columns_->is_fresh(column) : each.guard;
    count = kernel::min_index(count, is_last * most);
    if (roles_.by_rows) return finish_by_rows(std::move(stores), row, column, count);
    Loop across{column, lanes_within(width_)};
    // Unrolled, it keeps each column's scale and bias in registers.
    const auto vectors = static_cast<int>(ceil_div(width_, across.lanes));
    if (has_short_k() && vectors > 1 && vectors * code_size(roots_of(stores)) <= kMostEpilogueCode)
      across = {column, across.lanes, vectors, /*overlaps=*/true};
    const Nest nest = build_nest(target_, {across}, stores, {.once = kernel_.in_place});
    return {for_range(row, pool_.index(0), count, nest.loops())};
  }

  // Squares of accumulators are transposed in registers, if the epilogue is short enough to be copied for each column.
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
  Blocking blocking_;
  const Target& target_;
  kernel::Pool& pool_;
  Procedure procedure_;
  Scalar type_;          // Of the accumulators.
  Scalar operand_type_;  // As wide as that.
  int lanes_;
  int tile_;       // Rows in a register tile.
  int64_t pitch_;  // Elements across a panel.
  int64_t width_;  // Those of them that are used.
  int64_t rows_;
  LiveRows live_rows_;

  std::vector<std::pair<Expr, Expr>> bindings_;
  int64_t block_k_ = 0;  // In a block.
  std::vector<Loop> k_loops_;
  Expr k_block_, k_, skipped_k_;
  int64_t block_m_ = 0;
  Expr first_row_;
  std::optional<Pieces> columns_;
  Pointer panel_{};
  int accumulators_ = 0, row_table_ = 0, k_table_ = 0, header_ = 0;
};

}  // namespace

std::optional<Procedure> schedule_gemm(const Kernel& given, const Target& target) {
  const std::optional<Kernel> in_words = with_words(given);
  const Kernel& kernel = in_words ? *in_words : given;
  const std::optional<Roles> roles = choose_roles(kernel, target);
  if (!roles) return std::nullopt;
  Config config = {"gemm"};
  if (roles->multiplier.multiply != Kind::Mul)
    config.choices.emplace_back("k_per_instruction", instruction_of(roles->multiplier).k);
  if (roles->is_prepacked) config.choices.emplace_back("prepacked", 1);
  const Blocking blocking = choose_blocking(*roles, target, config);
  return GemmBuilder(kernel, *roles, blocking, target, std::move(config)).build();
}

}  // namespace canter::cpu
