// The general schedule: the kernel's own loop order, with one axis vectorised where it stands.
#include "cpu/schedule.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "cpu/vector_cost.h"
#include "kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::Axis;
using kernel::ceil_div;
using kernel::Kernel;
using Order = Axis::Order;

constexpr double kOperationsPerThread = 60000;  // Less than this is done sooner than it is handed over.
constexpr int64_t kMostTasks = 256;
constexpr int kRepeatedCode = 128;  // Instructions in all the copies of a reduction that speed alone calls for.
constexpr int kMostUnrolledCode = 1200;
constexpr int64_t kLine = 16;              // About how many elements a cache line holds.
constexpr int64_t kCachedBytes = 1 << 18;  // Smaller buffers need no prefetching.

bool has_scan(const Kernel& kernel) {
  return std::ranges::any_of(kernel.stores, [](const kernel::Store& store) { return store.value.is(Kind::Scan); });
}

// The places of the axes that are short enough to unroll, from the innermost.
std::vector<size_t> short_axes(const Kernel& kernel) {
  std::vector<size_t> found;
  int64_t copies = 1;
  for (size_t i = kernel.axes.size(); i-- > 0;) {
    const Axis& axis = kernel.axes[i];
    if (axis.order == Order::Serial || copies * axis.var.extent() > kernel::kUnrolledPoints) continue;
    copies *= axis.var.extent();
    found.push_back(i);
  }
  return found;
}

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
    const size_t vector = choose_vector_axis();
    int copies = 1;
    for (size_t i : short_axes(kernel_)) {
      const int extent = static_cast<int>(loops_[i].var.extent());
      const bool helps = !reductions_.empty() || (vector < i && vector < loops_.size());
      if (i == vector || !helps || size_ * copies * extent > kMostUnrolledCode) continue;
      copies *= loops_[i].copies = extent;
    }
    if (vector == loops_.size()) return std::move(loops_);
    if (reductions_.empty()) {
      if (copies == 1) block_transposes(loops_[vector]);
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
      total += steps * (1 + (var ? 1.5 * access_cost(store.index, var, lanes) : 1));
    return total;
  }

  // The place of the axis, or the number of axes for none.
  size_t choose_vector_axis() {
    size_t best = loops_.size();
    int best_lanes = 1;
    double best_cost = cost_with({}, 1);
    for (size_t i = loops_.size(); i-- > 0;) {
      const bool scans = has_scan(kernel_) && i + 1 == loops_.size();
      if (kernel_.axes[i].order == Order::Serial && !scans) continue;
      const int lanes = lanes_for(target_, roots_, loops_[i].var);
      const double cost = cost_with(loops_[i].var, lanes);
      if (cost < best_cost) std::tie(best, best_lanes, best_cost) = std::tuple(i, lanes, cost);
    }
    if (best < loops_.size()) loops_[best].lanes = best_lanes;
    return best;
  }

  // Where a load runs across the vector axis, square blocks are loaded along another axis and transposed.
  void block_transposes(Loop& vector) {
    constexpr int kSide = 8;
    if (kernel_.points() < 4096 || size_ > 40 || vector.lanes < 4) return;
    for (Expr node : nodes_) {
      if (!node.is(Kind::Load) || std::abs(stride_of(node[0], vector.var).value_or(0)) <= 4) continue;
      for (size_t i = 0; i < loops_.size(); ++i) {
        Loop& other = loops_[i];
        const int side = std::min(vector.lanes, kSide);
        if (stride_of(node[0], other.var) != 1 || other.var.extent() < side || kernel_.axes[i].order != Order::Parallel)
          continue;
        vector.lanes = other.copies = side;
        return;
      }
    }
  }

  // Gives the reductions that differ from lane to lane as many accumulators as pay.
  void fill_registers(Loop& vector, int copies) {
    const int room = std::max(target_.registers / 2 / copies, 1);
    bool across = false;
    int body = 0;
    for (Expr reduce : reductions_) {
      if (!reduce.uses(vector.var)) continue;
      const int size = kernel::code_size({reduce});
      body += size;
      if (!cost_.own_var(reduce, vector.var, vector.lanes)) {
        across = true;
        continue;
      }
      // Each lane is then a copy of the reduction, and if that is long, a stream for the prefetcher to follow.
      const int streams = kernel::Reduction(reduce).points() > 64 ? 8 : 16;
      const auto most = static_cast<unsigned>(std::clamp(kRepeatedCode / (size * copies), 1, std::min(streams, room)));
      vector.lanes = std::min(vector.lanes, static_cast<int>(std::bit_floor(most)));
      return;
    }
    if (!across) return;
    const int64_t vectors = std::max<int64_t>(vector.var.extent() / vector.lanes, 1);
    const int affordable = std::min(kRepeatedCode / body, 3 * kRepeatedCode / size_);
    vector.copies = static_cast<int>(std::max<int64_t>(std::min<int64_t>({room, 4, vectors, affordable}), 1));
    while (vectors % vector.copies != 0 && vectors < int64_t{8} * vector.copies) --vector.copies;
  }

  const Kernel& kernel_;
  const Target& target_;
  Exprs roots_, nodes_, reductions_;
  int size_;
  VectorCost cost_;
  std::vector<Loop> loops_;
};

// Rows that are chosen by indices in memory are fetched a few steps of the loop around them ahead.
kernel::Stores with_rows_prefetched(const Kernel& kernel, const std::vector<Loop>& loops) {
  kernel::Stores stores = kernel.stores;
  if (loops.size() < 2 || loops.back().lanes == 1 || loops.back().var.extent() > 16 * kLine) return stores;
  const Expr row = loops[loops.size() - 2].var;
  const Exprs nodes = kernel::post_order(roots_of(stores));
  const bool indirect = std::ranges::any_of(nodes, [&](Expr node) { return node.is(Kind::ToIndex) && node.uses(row); });
  for (kernel::Store& store : stores)
    store.value = indirect && row.extent() > 1024 ? with_prefetch(store.value, row, 12) : store.value;
  return stores;
}

Nest nest_for(const Kernel& kernel, const std::vector<Loop>& loops, const Target& target) {
  const bool scans = !loops.empty() && loops.back().lanes > 1 && kernel.axes.back().order == Order::Serial;
  return build_nest(target, loops, with_rows_prefetched(kernel, loops), {.once = kernel.in_place, .scans = scans});
}

// How many of the outer loops threads can share out without repeating a reduction.
size_t parallel_depth(const Kernel& kernel) {
  size_t depth = 0;
  while (depth < kernel.axes.size() && kernel.axes[depth].order == Order::Parallel) ++depth;
  for (Expr reduce : kernel::outermost_reductions(roots_of(kernel.stores))) {
    if (kernel::Reduction(reduce).points() < 256) continue;
    size_t level = kernel.axes.size();
    while (level > 0 && !reduce.uses(kernel.axes[level - 1].var)) --level;
    depth = std::min(depth, level);
  }
  return depth;
}

// If the outermost axis is serial, gives each thread its own part of an inner parallel one.
Kernel with_parallel_parts(Kernel kernel, const Target& target) {
  if (kernel.axes.empty() || kernel.axes[0].order == Order::Parallel) return kernel;
  const auto axis = std::ranges::find(kernel.axes, Order::Parallel, &Axis::order);
  if (axis == kernel.axes.end()) return kernel;
  const int64_t extent = axis->var.extent();
  const int64_t size = kernel::round_up(ceil_div(extent, target.threads), kLine);
  if (size >= extent) return kernel;

  const Pieces pieces(axis->var, size);
  const Expr offset = kernel.pool->fresh_var(size);
  kernel::Substitution cut(std::exchange(axis->var, offset), pieces.start + offset);
  kernel.stores = substitute(kernel.stores, cut);
  for (kernel::Store& store : kernel.stores) store.guard = store.guard & pieces.is_fresh(offset);
  kernel.axes.insert(kernel.axes.begin(), {pieces.number, Order::Parallel});
  return kernel;
}

Statement let(Expr var, Expr value, Block body) {
  return {.form = Statement::Form::Let, .var = var, .value = value, .bodies = {std::move(body)}};
}

// Makes tasks of the nest's outer loops, and of runs of the next one if those are too few.
void share_out(Procedure& procedure, const Nest& nest, size_t depth, double operations) {
  const auto wanted = std::min(kMostTasks, static_cast<int64_t>(operations / kOperationsPerThread) * 4);
  Exprs outer;
  std::vector<int64_t> counts;
  size_t used = 0;
  for (int64_t tasks = 1; used < depth && tasks < wanted; ++used) {
    if (!nest.counters[used].is(Kind::Var)) continue;
    outer.push_back(nest.counters[used]);
    counts.push_back(outer.back().extent());
    tasks *= counts.back();
  }
  Block body = nest.loops(used);
  if (outer.empty()) {
    procedure.body = std::move(body);
    return;
  }
  if (outer.size() == 1) {
    procedure.body = {procedure.for_tasks(outer[0], std::move(body))};
  } else {
    const int64_t run = std::clamp<int64_t>(product(counts) / wanted, 1, counts.back());
    counts.back() = ceil_div(counts.back(), run);
    const Expr task = procedure.pool->fresh_var(product(counts));
    const Exprs digits = kernel::unflatten(task, counts);
    body = {for_range(outer.back(), digits.back() * run,
                      kernel::min_index(digits.back() * run + run, outer.back().extent()), body)};
    for (size_t i = outer.size() - 1; i-- > 0;) body = {let(outer[i], digits[i], std::move(body))};
    procedure.body = {procedure.for_tasks(task, std::move(body))};
  }
  procedure.grain = grain_for(procedure.tasks, operations);
}

}  // namespace

int64_t grain_for(int64_t tasks, double operations) {
  if (operations < 2 * kOperationsPerThread) return tasks;
  const auto grain = static_cast<int64_t>(static_cast<double>(tasks) * kOperationsPerThread / operations);
  return std::max<int64_t>(grain, 1);
}

Expr with_prefetch(Expr root, Expr var, int64_t steps) {
  kernel::Substitution later(var, var + steps);
  return kernel::Substitution([&](Expr node, std::span<const Expr> args) -> Expr {
    if (!node.is(Kind::Load) && !node.is(Kind::LoadNibble)) return {};
    const bool far = node[0].uses(var) && std::abs(stride_of(node[0], var).value_or(kLine)) >= kLine;
    if (!far || node->ints[0] * bytes_of(node->type) < kCachedBytes) return {};
    return make(node->kind, node->type, std::array{args[0], later(node[0])}, node->imm, node->ints);
  })(root);
}

Procedure schedule(const Kernel& whole, const Target& target) {
  if (std::optional<Procedure> tiled = schedule_contraction(whole, target)) return std::move(*tiled);
  const kernel::Work work = work_of(whole);
  const double operations = work.operations + work.bytes / 2;
  const Kernel kernel = operations > 8 * kOperationsPerThread ? with_parallel_parts(whole, target) : whole;
  const std::vector<Loop> loops = LoopChooser(kernel, target).choose();
  if (std::optional<Procedure> streamed = schedule_streaming(kernel, loops, target)) return std::move(*streamed);

  Procedure procedure(kernel.pool, kernel.buffer_count);
  share_out(procedure, nest_for(kernel, loops, target), parallel_depth(kernel), operations);
  return procedure;
}

Block schedule_inline(const Kernel& kernel, const Target& target, bool scalar) {
  if (!scalar) return nest_for(kernel, LoopChooser(kernel, target).choose(), target).loops();
  std::vector<Loop> loops;
  for (const Axis& axis : kernel.axes) {
    loops.push_back({axis.var, 1, axis.order == Order::Serial ? 1 : static_cast<int>(axis.var.extent())});
  }
  return build_nest(target, loops, kernel.stores, {.scalar = true}).loops();
}

}  // namespace canter::cpu
