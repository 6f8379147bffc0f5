// choose_loops(): which axis to vectorise, and which to unroll.
#include <algorithm>
#include <bit>

#include "compiler/cpu/schedule.h"
#include "compiler/cpu/vector_cost.h"
#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

using kernel::Axis;
using kernel::ceil_div;
using kernel::Kernel;
using Order = Axis::Order;

constexpr int kMostUnrolledCode = 1200;
constexpr int kMostOverlappedCode = 400;

class LoopChooser {
 public:
  LoopChooser(const Kernel& kernel, const Target& target)
      : kernel_(kernel),
        target_(target),
        roots_(roots_of(kernel.stores)),
        nodes_(kernel::post_order(roots_)),
        reductions_(kernel::outermost_reductions(roots_)),
        size_(code_size(roots_)),
        cost_(target) {
    for (const Axis& axis : kernel.axes) loops_.push_back({axis.var});
  }

  std::vector<Loop> choose() && {
    if (reductions_.empty() && block_transposes()) return std::move(loops_);
    const size_t vector = choose_vector_axis();
    int copies = 1;
    for (size_t i : short_axes(kernel_.axes)) {
      const int extent = static_cast<int>(loops_[i].var.extent());
      const bool helps = helps_reductions(i) || (vector < loops_.size() && (vector < i || deinterleaves(i, vector)));
      if (i == vector || !helps || size_ * copies * extent > kMostUnrolledCode) continue;
      copies *= loops_[i].copies = extent;
    }
    if (vector == loops_.size()) return std::move(loops_);
    if (reductions_.empty()) {
      const bool is_few_vectors = loops_[vector].var.extent() > loops_[vector].lanes &&
                                  loops_[vector].var.extent() < int64_t{3} * loops_[vector].lanes && vector > 0 &&
                                  std::ranges::all_of(loops_, [](const Loop& loop) { return loop.copies == 1; });
      if ((kernel_.in_place || is_few_vectors) && kernel_.axes[vector].order != Order::Serial)
        overlap_short_row(loops_[vector], copies);
    } else {
      fill_registers(loops_[vector], copies);
    }
    return std::move(loops_);
  }

 private:
  double cost_with(Expr var, int lanes) {
    Exprs order;
    for (const Loop& loop : loops_) order.push_back(loop.var);
    double total = cost_.of(roots_, order, var, lanes);
    const double steps = static_cast<double>(kernel_.points()) / (var ? static_cast<double>(var.extent()) : 1) *
                         (var ? static_cast<double>(ceil_div(var.extent(), lanes)) : 1);
    for (const kernel::Store& store : kernel_.stores)
      total += steps * (1 + (var ? 1.5 * store_cost(store, var, lanes) : 1));
    return total;
  }

  // The stores of an unrolled last axis are shuffled into whole vectors, each from all of them.
  double store_cost(const kernel::Store& store, Expr var, int lanes) const {
    const Expr last = loops_.back().var;
    const bool is_joined = last != var && last.extent() <= kernel::kUnrolledPoints && !kernel_.in_place &&
                           stride_of(store.index, last) == 1 && stride_of(store.index, var) == last.extent();
    const double apart = access_cost(store.index, var, lanes);
    return is_joined ? std::min(apart, static_cast<double>(std::max<int64_t>(last.extent(), 8))) : apart;
  }

  // Copies of a reduction hide each other's latency, and share what they have in common. One with a reduction inside it
  // needs no help with the first.
  bool helps_reductions(size_t short_axis) const {
    const Expr var = loops_[short_axis].var;
    return std::ranges::any_of(reductions_, [&](Expr reduce) {
      const Exprs inside = kernel::post_order({reduce});
      const auto is_nested = [&](Expr node) { return node.is(Kind::Reduce) && node != reduce; };
      const auto is_shared = [&](Expr node) { return is_load(node) && node->vars.any() && !node.uses(var); };
      return std::ranges::none_of(inside, is_nested) || std::ranges::any_of(inside, is_shared);
    });
  }

  // Whether a load takes one field of records that the short axis runs through, so that its copies share their loads.
  bool deinterleaves(size_t short_axis, size_t vector) const {
    const Expr field = loops_[short_axis].var;
    return kernel_.is_parallel() && std::ranges::any_of(nodes_, [&](Expr node) {
             return node.is(Kind::Load) && stride_of(node[0], field) == 1 &&
                    stride_of(node[0], loops_[vector].var) == field.extent();
           });
  }

  // The place of the axis, or the number of axes for none.
  size_t choose_vector_axis() {
    size_t best = loops_.size();
    int best_lanes = 1;
    double best_cost = cost_with({}, 1);
    for (size_t i = loops_.size(); i-- > 0;) {
      const bool scans = is_scan(kernel_) && i + 1 == loops_.size();
      if (kernel_.axes[i].order == Order::Serial && !scans) continue;
      // Updating through gathers and scatters is slower than one element at a time.
      if (is_scatter(kernel_) && stride_of(kernel_.stores[0].index, loops_[i].var) != 1) continue;
      const int lanes = lanes_for(target_, roots_, loops_[i].var);
      const double cost = cost_with(loops_[i].var, lanes);
      if (cost < best_cost) std::tie(best, best_lanes, best_cost) = std::tuple(i, lanes, cost);
    }
    if (best < loops_.size()) loops_[best].lanes = best_lanes;
    return best;
  }

  // Where a load runs across the axis that the stores run along, square blocks are loaded along another axis and
  // transposed in registers. Returns whether the kernel is such a one.
  bool block_transposes() {
    constexpr int kSide = 8;
    constexpr int kFewestRows = 5;  // Of a block that is worth the whole square's shuffles.
    constexpr int kMostCode = 40;
    constexpr int64_t kFewestPoints = 4096;
    if (kernel_.points() < kFewestPoints || size_ > kMostCode || !kernel_.is_parallel()) return false;
    const auto along = [&](Expr index) {
      return std::ranges::find_if(loops_, [&](const Loop& loop) { return stride_of(index, loop.var) == 1; });
    };
    const auto vector = along(kernel_.stores[0].index);
    if (vector == loops_.end() || vector->var.extent() < kSide) return false;
    const int side = std::min(lanes_for(target_, roots_, vector->var), kSide);
    for (Expr node : nodes_) {
      if (side < 4 || !node.is(Kind::Load) || std::abs(stride_of(node[0], vector->var).value_or(0)) <= 4) continue;
      const auto across = along(node[0]);
      if (across == loops_.end() || across->var.extent() < std::min(side, kFewestRows)) continue;
      vector->lanes = side;
      // A second, overlapping block would go through the whole array again.
      const int64_t rows = across->var.extent();
      across->copies = static_cast<int>(rows < int64_t{2} * side ? rows : side);
      return true;
    }
    return false;
  }

  // Masked stores are slow, and slower still when the next step loads what they wrote.
  void overlap_short_row(Loop& vector, int copies) const {
    const int64_t extent = vector.var.extent();
    const int lanes = std::min(vector.lanes, static_cast<int>(std::bit_floor(static_cast<uint64_t>(extent))));
    const int64_t vectors = ceil_div(extent, lanes);
    if (extent % vector.lanes == 0 || vectors > kernel::kUnrolledPoints ||
        size_ * copies * vectors > kMostOverlappedCode)
      return;
    vector = {.var = vector.var, .lanes = lanes, .copies = static_cast<int>(vectors), .overlaps = true};
  }

  // Gives the reductions that differ from lane to lane as many accumulators as pay.
  void fill_registers(Loop& vector, int copies) {
    const int room = std::max(target_.cpu.registers / 2 / copies, 1);
    bool across = false;
    int body = 0;
    for (Expr reduce : reductions_) {
      if (!reduce.uses(vector.var)) continue;
      const kernel::Reduction reduction(reduce);
      const int size = kernel::code_size({reduce});
      // Copies must leave room to unroll a short reduction that runs in order, so that its loads become shuffles.
      const bool unrolls = !reduction.is_simple() && reduction.points() <= kernel::kUnrolledPoints;
      body += unrolls ? size * static_cast<int>(reduction.points()) : size;
      if (!cost_.own_var(reduce, vector.var, vector.lanes)) {
        across = true;
        continue;
      }
      // Each lane is then a copy of the reduction, and if that is long, a stream for the prefetcher to follow.
      const int streams = reduction.points() > 64 ? 8 : 16;
      const auto most = static_cast<unsigned>(std::clamp(kRepeatedCode / (size * copies), 1, std::min(streams, room)));
      vector.lanes = std::min(vector.lanes, static_cast<int>(std::bit_floor(most)));
      return;
    }
    if (!across) return;
    const int64_t vectors = std::max<int64_t>(vector.var.extent() / vector.lanes, 1);
    const int affordable = std::min(kRepeatedCode / body, 3 * kRepeatedCode / size_);
    // Four hide most of the latency. A short row takes the nearest number that divides it, even if that is more.
    for (const int count : {4, 3, 5, 6, 7, 2}) {
      if (count > std::min(room, affordable) || (vectors % count != 0 && vectors < int64_t{8} * count)) continue;
      vector.copies = count;
      return;
    }
  }

  const Kernel& kernel_;
  const Target& target_;
  Exprs roots_, nodes_, reductions_;
  int size_;
  VectorCost cost_;
  std::vector<Loop> loops_;
};

}  // namespace

std::vector<Loop> choose_loops(const Kernel& kernel, const Target& target) {
  return LoopChooser(kernel, target).choose();
}

}  // namespace canter::cpu
