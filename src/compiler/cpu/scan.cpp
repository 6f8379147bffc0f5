// nest_for_scan(): running reductions whose carries stay in scratch. Sums and products of floats are compensated.
//
//   along:   for each line:                        across:  for each step:
//              for each piece of a few vectors:               for each vector of lines:
//                scan the piece in registers                    combine the lines' carries with it
//                combine the line's carry with it
#include <algorithm>

#include "compiler/cpu/schedule.h"
#include "compiler/cpu/shuffles.h"
#include "compiler/kernel/compensated.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::Compensated;
using kernel::Kernel;
using kernel::Store;

constexpr int64_t kVectorsInPiece = 4;  // Enough to hide the carry's latency, which is about 25 cycles.
constexpr int kMostCode = 200;          // Instructions in a piece.
constexpr int64_t kFewLines = 256;      // With more, the results of the step before are as good a carry as any.

Expr last_lane(Expr vector) { return permute(vector, vector, {vector->lanes - 1}); }

class ScanBuilder {
 public:
  ScanBuilder(const Kernel& kernel, std::vector<Loop> loops, size_t serial, const Target& target, Procedure& procedure)
      : pool_(*kernel.pool),
        target_(target),
        procedure_(procedure),
        loops_(std::move(loops)),
        serial_(serial),
        terms_(kernel.stores[0]),
        scan_(std::exchange(terms_.value, terms_.value[1])),
        op_(static_cast<Kind>(scan_->imm)),
        init_(kernel::Substitution(loops_[serial].var, pool_.index(0))(scan_[0])),
        compensates_(needs_compensation(scan_, kernel::ceil_div(loops_[serial].var.extent(), loops_[serial].lanes))) {}

  Nest along() && {
    Loop& step = loops_.back();
    const bool unrolled = std::ranges::any_of(loops_, [](const Loop& loop) { return loop.copies > 1; });
    const int64_t affordable = unrolled ? 1 : kMostCode / std::max(kernel::code_size({terms_.value}), 1);
    const int64_t wanted = step.var.extent() / step.lanes / kVectorsInPiece;
    step.copies = static_cast<int>(std::clamp<int64_t>(std::min(wanted, affordable), 1, kVectorsInPiece));

    expansion_ = expand_loops(target_, loops_, {terms_}, {.once = true});
    const int64_t lines = std::ssize(expansion_.stores) / step.copies;
    reserve_carries(lines);
    for (int64_t line = 0; line < lines; ++line) {
      const Expr place = pool_.index(line);
      const std::span<Store> piece = std::span(expansion_.stores).subspan(line * step.copies, step.copies);
      keep(place, scan_piece(carry_at(place), piece));
    }
    return finish();
  }

  Nest across() && {
    expansion_ = expand_loops(target_, loops_, {terms_});
    Exprs counters(expansion_.counters.begin() + static_cast<std::ptrdiff_t>(serial_) + 1, expansion_.counters.end());
    const Ints counts = kernel::extents_of(counters);
    const int lanes = expansion_.stores[0].index->lanes;
    const int64_t copies = std::ssize(expansion_.stores);
    reserve_carries(product(counts) * copies * lanes);
    for (int64_t copy = 0; copy < copies; ++copy) {
      const Expr place = (kernel::flatten(pool_, counters, counts) * copies + copy) * lanes + pool_.lane(lanes);
      const Compensated next = combine(carry_at(place), expansion_.stores[copy].value);
      expansion_.stores[copy].value = next.total;
      keep(place, next);
    }
    return finish();
  }

 private:
  Compensated combine(Compensated carry, Expr x) const {
    return compensates_ ? combine_compensated(op_, carry, x, target_.cpu.has_fma)
                        : Compensated{binary(op_, carry.total, x), carry.error};
  }

  // Scans the values of one line's `piece` in place, and returns the carry after them.
  Compensated scan_piece(Compensated carry, std::span<Store> piece) const {
    const Expr identity = identity_of(op_, pool_, scan_->type);
    Expr piece_total;
    for (Store& store : piece) {
      Expr totals = running_totals(op_, select(store.guard, store.value, identity), store.index->lanes);
      if (piece_total) totals = binary(op_, piece_total, totals);
      piece_total = last_lane(totals);
      store.value = combine(carry, totals).total;
    }
    return combine(carry, piece_total);
  }

  // The totals come first, and then their errors.
  void reserve_carries(int64_t count) {
    carry_count_ = count;
    carries_ = procedure_.add_scratch(2 * count * bytes_of(scan_->type));
  }

  Compensated carry_at(Expr place) const {
    const Expr is_first = in_range(expansion_.counters[serial_], 1);
    const auto read = [&](Expr at) { return load(carries_, scan_->type, 2 * carry_count_, at, true); };
    return {select(is_first, init_, read(place)), select(is_first, init_.like(0), read(place + carry_count_))};
  }

  void keep(Expr place, Compensated carry) {
    if (!expansion_.counters[serial_].is(Kind::Var)) return;
    kept_.push_back({carries_, place, carry.total, pool_.boolean(true)});
    if (compensates_) kept_.push_back({carries_, place + carry_count_, carry.error, pool_.boolean(true)});
  }

  Nest finish() {
    expansion_.stores.insert(expansion_.stores.end(), kept_.begin(), kept_.end());
    return expansion_.nest(target_);
  }

  kernel::Pool& pool_;
  const Target& target_;
  Procedure& procedure_;
  std::vector<Loop> loops_;
  size_t serial_;  // Which of the loops the scan runs along.
  Store terms_;    // The kernel's store, with the elements to combine as its value.
  Expr scan_;
  Kind op_;
  Expr init_;
  bool compensates_;

  Expansion expansion_;
  int carries_ = 0;
  int64_t carry_count_ = 0;
  kernel::Stores kept_;
};

}  // namespace

std::optional<Nest> nest_for_scan(const Kernel& kernel, const std::vector<Loop>& loops, const Target& target,
                                  Procedure& procedure) {
  const auto axis = std::ranges::find(kernel.axes, kernel::Axis::Order::Serial, &kernel::Axis::order);
  const Expr value = kernel.stores[0].value;
  if (axis == kernel.axes.end() || !value.is(Kind::Scan)) return std::nullopt;
  const auto serial = static_cast<size_t>(axis - kernel.axes.begin());
  if (loops[serial].lanes > 1) return ScanBuilder(kernel, loops, serial, target, procedure).along();
  int64_t lines = 1;
  for (const Loop& loop : std::span(loops).subspan(serial + 1)) lines *= loop.var.extent();
  if (lines > kFewLines && !needs_compensation(value, axis->var.extent())) return std::nullopt;
  return ScanBuilder(kernel, loops, serial, target, procedure).across();
}

}  // namespace canter::cpu
