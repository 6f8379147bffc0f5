// schedule(), and the general schedule: the kernel's own loop order, with one axis vectorised where it stands.
//
//   parallel for each point of the outer axes:
//     for each point of the others, a vector and a few copies at a time:
//       run the reductions, as loops with their accumulators in registers
//       store
#include "compiler/cpu/schedule.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "abi/program.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::Axis;
using kernel::ceil_div;
using kernel::Kernel;
using Order = Axis::Order;

constexpr int64_t kEnoughTasks = 256;  // Or, on a large machine, 16 for each thread.
constexpr int64_t kUpdatesAhead = 32;
constexpr int64_t kLine = 16;              // About how many elements a cache line holds.
constexpr int64_t kCachedBytes = 1 << 18;  // Smaller buffers need no prefetching.

// The hardware's prefetchers miss short rows, if indices in memory choose them or several are reduced side by side.
kernel::Stores with_rows_prefetched(const Kernel& kernel, const std::vector<Loop>& loops) {
  kernel::Stores stores = kernel.stores;
  if (loops.empty()) return stores;
  const Loop& last = loops.back();
  if (last.lanes == 1) {
    // An update at a random place holds up the next ones while it waits for memory.
    if (kernel.axes.back().order != Order::Serial || !kernel.in_place || last.var.extent() <= 1024) return stores;
    for (kernel::Store& store : stores) store.value = with_prefetch(store.value, last.var, kUpdatesAhead);
    return stores;
  }
  const Exprs nodes = kernel::post_order(roots_of(stores));
  const Expr row = loops[loops.size() - (loops.size() > 1 ? 2 : 1)].var;
  const bool indirect = row != last.var && row.extent() > 1024 && last.var.extent() <= 16 * kLine &&
                        std::ranges::any_of(nodes, [&](Expr node) { return node.is(Kind::ToIndex) && node.uses(row); });
  const bool side_by_side = std::ranges::any_of(nodes, [&](Expr node) {
    return node.is(Kind::Reduce) && node.uses(last.var) && kernel::Reduction(node).points() >= 4 * kLine;
  });
  for (kernel::Store& store : stores) {
    if (indirect) store.value = with_prefetch(store.value, row, 12);
    if (side_by_side && !indirect) store.value = with_prefetch(store.value, last.var, int64_t{2} * last.lanes);
  }
  return stores;
}

// The part of its buffer that a load moves about in as `var` steps. Indices from memory may come back to any of it.
int64_t elements_within_reach(Expr load, Expr var) {
  const LoadView view(load);
  if (stride_of(view.index, var)) return view.size;
  kernel::Linear index(view.index);
  const Expr moving = index.extract([&](const kernel::Linear::Term& term) { return term.atom.uses(var); }).build();
  return std::min(view.size, moving->hi - moving->lo + 1);
}

Nest nest_for(const Kernel& kernel, const std::vector<Loop>& loops, const Target& target, Procedure& procedure) {
  if (std::optional<Nest> scan = nest_for_scan(kernel, loops, target, procedure)) {
    procedure.configs.push_back({"scan"});
    return std::move(*scan);
  }
  const kernel::Stores stores = with_rows_prefetched(kernel, loops);
  if (std::optional<Nest> scatter = nest_for_scatter(kernel, loops, stores, target)) {
    procedure.configs.push_back({"scatter"});
    return std::move(*scatter);
  }
  return build_nest(target, loops, stores, {.once = kernel.in_place});
}

// An elementary function of the last axis that a reduction over the same row computes too, such as softmax's
// exponential, and its twin in that reduction.
std::pair<Expr, Expr> find_repeated_function(const Kernel& kernel) {
  const Expr column = kernel.axes.back().var;
  const Exprs roots = roots_of(kernel.stores);
  for (Expr node : kernel::post_order(roots, [](Expr other) { return !other.is(Kind::Reduce); })) {
    if (!node.is(Kind::Math) || !node.uses(column)) continue;
    for (Expr reduce : kernel::outermost_reductions(roots)) {
      const auto vars = kernel::Reduction(reduce).vars;
      if (reduce.uses(column) || vars.size() != 1 || vars[0].extent() != column.extent()) continue;
      const Expr twin = kernel::Substitution(column, vars[0])(node);
      const Exprs inside = kernel::post_order({reduce});
      if (std::ranges::find(inside, twin) != inside.end()) return {node, twin};
    }
  }
  return {};
}

// The kernel with such a function computed once for each row, into scratch.
std::optional<Nest> nest_with_kept_row(const Kernel& kernel, const std::vector<Loop>& loops, const Target& target,
                                       Procedure& procedure) {
  if (loops.empty() || loops.back().lanes == 1) return std::nullopt;
  const Expr column = loops.back().var;
  const int64_t length = column.extent();
  const bool plain = std::ranges::all_of(loops, [](const Loop& loop) { return loop.copies == 1; });
  if (!plain || length < 4 * kLine || length > kCachedBytes / 4) return std::nullopt;
  const auto [function, twin] = find_repeated_function(kernel);
  if (!function) return std::nullopt;

  procedure.configs.push_back({"kept-row"});
  const int row = procedure.add_scratch(length * bytes_of(function->type));
  kernel::Substitution kept(function, load(row, function->type, length, column));
  for (Expr node : kernel::post_order({twin})) {
    if (node.is(Kind::Var) && twin.uses(node) && !function.uses(node))
      kept.set(twin, load(row, function->type, length, node));
  }
  Nest nest;
  for (const Loop& loop : std::span(loops).first(loops.size() - 1)) nest.counters.push_back(loop.var);
  nest.write = build_nest(target, {loops.back()}, {{row, column, function, kernel.pool->boolean(true)}}).loops();
  nest.write.push_back(
      scope(build_nest(target, {loops.back()}, substitute(kernel.stores, kept), {.once = kernel.in_place}).loops()));
  return nest;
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
  // The rows of a scatter are written again and again, so a cache line that two parts share would bounce between them.
  const bool shares_lines = extent % kLine != 0 && size < 16 * kLine && is_scatter(kernel);
  if (size >= extent || shares_lines) return kernel;

  const Pieces pieces(axis->var, size);
  const Expr offset = kernel.pool->fresh_var(size);
  kernel::Substitution cut(std::exchange(axis->var, offset), pieces.start + offset);
  kernel.stores = substitute(kernel.stores, cut);
  for (kernel::Store& store : kernel.stores) store.guard = store.guard & pieces.is_fresh(offset);
  kernel.axes.insert(kernel.axes.begin(), {pieces.number, Order::Parallel});
  return kernel;
}

// Makes tasks of the nest's outer loops, and of runs of the next one if those are too few.
void share_out(Procedure& procedure, const Nest& nest, size_t depth, double operations, int threads) {
  const int64_t enough = std::max(kEnoughTasks, int64_t{16} * threads);
  const auto wanted = std::min(enough, static_cast<int64_t>(operations / kOperationsPerThread) * 4);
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

std::vector<Loop> with_innermost(Kernel& kernel, const std::vector<Loop>& inner) {
  for (const Loop& loop : inner) std::erase_if(kernel.axes, [&](const Axis& axis) { return axis.var == loop.var; });
  std::vector<Loop> loops;
  for (const Axis& axis : kernel.axes) loops.push_back({axis.var});
  for (const Loop& loop : inner) kernel.axes.push_back({loops.emplace_back(loop).var});
  return loops;
}

bool is_worth_threads(double operations) { return operations >= 2 * kOperationsPerThread; }

int64_t grain_for(int64_t tasks, double operations) {
  if (!is_worth_threads(operations)) return tasks;
  const auto grain = static_cast<int64_t>(static_cast<double>(tasks) * kOperationsPerThread / operations);
  return std::max<int64_t>(grain, 1);
}

Expr with_prefetch(Expr root, Expr var, int64_t steps) {
  kernel::Substitution later(var, var + steps);
  return kernel::Substitution([&](Expr node, std::span<const Expr> args) -> Expr {
    if (!is_load(node) || args.size() > 1) return {};
    const bool far = node[0].uses(var) && std::abs(stride_of(node[0], var).value_or(kLine)) >= kLine / 2;
    if (!far || elements_within_reach(node, var) * bytes_of(node->type) < kCachedBytes) return {};
    return make(node->kind, node->type, std::array{args[0], later(node[0])}, node->imm, node->ints);
  })(root);
}

Procedure schedule(const Kernel& whole, const Target& target) {
  if (std::optional<Procedure> gemm = schedule_gemm(whole, target)) return std::move(*gemm);
  if (std::optional<Procedure> depthwise = schedule_depthwise(whole, target)) return std::move(*depthwise);
  if (std::optional<Procedure> attention = schedule_attention(whole, target)) return std::move(*attention);
  const double operations = work_of(whole).total();
  Kernel kernel = is_scatter(whole) ? with_rows_outermost(whole) : whole;
  if (operations > 8 * kOperationsPerThread) kernel = with_parallel_parts(std::move(kernel), target);

  Config config;
  std::vector<Loop> loops;
  if (std::optional<std::vector<Loop>> tiles = tile_few_columns(kernel, target)) {
    config.schedule = "few-columns";
    loops = std::move(*tiles);
  } else if (std::optional<std::vector<Loop>> joined = tile_short_rows(kernel, target)) {
    config.schedule = "short-rows";
    loops = std::move(*joined);
  } else {
    config.schedule = "general";
    loops = choose_loops(kernel, target);
    if (std::optional<Procedure> streamed = schedule_streaming(kernel, loops, target)) return std::move(*streamed);
    if (move_few_columns_inward(kernel, loops, target)) loops = choose_loops(kernel, target);
  }
  for (const Loop& loop : loops) {
    if (loop.lanes > 1) config.choices.emplace_back(fmt::format("i{}.lanes", loop.var->imm), loop.lanes);
    if (loop.copies > 1) config.choices.emplace_back(fmt::format("i{}.copies", loop.var->imm), loop.copies);
  }

  Procedure procedure(kernel.pool, kernel.buffer_count, std::move(config));
  const std::optional<Nest> kept = nest_with_kept_row(kernel, loops, target, procedure);
  const Nest nest = kept ? *kept : nest_for(kernel, loops, target, procedure);
  share_out(procedure, nest, std::min(parallel_depth(kernel), nest.counters.size()), operations, target.threads);
  return procedure;
}

Block schedule_inline(const Kernel& kernel, const Target& target, bool scalar, Procedure& procedure) {
  if (!scalar) return nest_for(kernel, choose_loops(kernel, target), target, procedure).loops();
  std::vector<Loop> loops;
  for (const Axis& axis : kernel.axes) {
    loops.push_back({axis.var, 1, axis.order == Order::Serial ? 1 : static_cast<int>(axis.var.extent())});
  }
  return build_nest(target, loops, kernel.stores, {.scalar = true}).loops();
}

}  // namespace canter::cpu
