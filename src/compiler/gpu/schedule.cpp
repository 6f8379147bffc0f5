// schedule(): the choice of a schedule, and those that take several launches.
#include "compiler/gpu/schedule.h"

#include <algorithm>
#include <bit>

#include "compiler/gpu/reductions.h"
#include "compiler/kernel/compensated.h"
#include "compiler/kernel/index.h"
#include "compiler/kernel/portable_math.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using kernel::Axis;
using kernel::ceil_div;
using kernel::Kernel;
using kernel::Substitution;

constexpr int64_t kLeastPart = 256;  // Points of a reduction.
constexpr int64_t kFewUpdates = 64;

std::optional<kernel::Contraction> find_gemm(const Kernel& kernel) {
  std::optional<kernel::Contraction> sum = find_contraction(kernel);
  return sum && sum->multiply == Kind::Mul && sum->is_gemm() ? sum : std::nullopt;
}

void add_parallel(const Kernel& kernel, const Target& target, Job& job) {
  const std::optional<kernel::Contraction> gemm = find_gemm(kernel);
  job.add(gemm ? schedule_gemm(kernel, *gemm, target) : schedule_teams(kernel, target), work_of(kernel).total());
}

// How many parts a reduction with `results` should be done in, to keep the GPU busy and its loops short.
int64_t split_k_parts(const Kernel& kernel, Expr reduce, int64_t results, const Target& target) {
  const kernel::Reduction reduction(reduce);
  if (!reduction.is_simple() || bits_of(reduce->type) < 32 || reduction.values[0]->reduces) return 1;
  const int64_t invocations = find_gemm(kernel) ? ceil_div(results, 16) : results * 32;
  const int64_t worthwhile = std::min(reduction.points() / kLeastPart, target.tuning.busy_invocations / invocations);
  return std::max(worthwhile >= 8 ? worthwhile : 1, ceil_div(reduction.points(), 2 * kMostTrips));
}

// Split-K: if the kernel's one reduction is long for how few its results are, adds a kernel that does it in parts, and
// returns the kernel with a reduction of those in its place.
Kernel with_split_k(Kernel kernel, const Target& target, Job& job) {
  const Exprs reductions = kernel::outermost_reductions(roots_of(kernel.stores));
  if (reductions.size() != 1) return kernel;
  const Expr reduce = reductions[0];
  const kernel::Reduction reduction(reduce);
  Exprs used;
  for (const Axis& axis : kernel.axes) {
    if (reduce.uses(axis.var)) used.push_back(axis.var);
  }
  Exprs vars(reduction.vars.begin(), reduction.vars.end());
  Expr& longest = *std::ranges::max_element(vars, {}, &Expr::extent);
  const int64_t extent = longest.extent();
  const int64_t share = ceil_div(extent, split_k_parts(kernel, reduce, product(kernel::extents_of(used)), target));
  const int64_t length = share > 64 ? kernel::round_up(share, 64) : share;
  if (length >= extent) return kernel;

  kernel::Pool& pool = *kernel.pool;
  const Expr part = pool.fresh_var(ceil_div(extent, length));
  const Expr offset = pool.fresh_var(length);
  const Expr step = part * length + offset;
  const Expr identity = identity_of(reduction.op, pool, reduce->type);
  Expr term = Substitution(std::exchange(longest, offset), kernel::min_index(step, extent - 1))(reduction.values[0]);
  auto counted = [&](Expr x) { return select(in_range(step, extent), x, identity); };
  const bool multiplies = reduction.op == Kind::Add && term.is(Kind::Mul);
  term = multiplies ? counted(term[0]) * counted(term[1]) : counted(term);

  used.insert(used.begin(), part);
  const int64_t size = product(kernel::extents_of(used));
  const Expr position = kernel::flatten(pool, used, kernel::extents_of(used));
  const int parts = job.add_scratch(size * bytes_of(reduce->type));
  kernel.buffer_count = parts + 1;
  Kernel first{.pool = kernel.pool, .buffer_count = kernel.buffer_count, .tile = kernel.tile};
  for (Expr var : used) first.axes.push_back({var});
  first.stores = {{parts, position, result(kernel::reduce(reduction.op, vars, {identity}, {term}), 0, reduce->type),
                   pool.boolean(true)}};
  add_parallel(first, target, job);

  const Expr total =
      kernel::reduce(reduction.op, {part}, {reduction.inits[0]}, {load(parts, reduce->type, size, position)});
  Substitution replace(result(reduce, 0, reduce->type), result(total, 0, reduce->type));
  kernel.stores = substitute(kernel.stores, replace);
  return kernel;
}

// The stores of a kernel, with the rounding error of a running sum or product kept in a variable of the invocation.
kernel::Stores with_compensation(const Kernel& kernel, int64_t steps, Shader& shader) {
  kernel::Store totals = kernel.stores[0];
  const Expr scan = totals.value;
  if (!needs_compensation(scan, steps)) return kernel.stores;
  const int error = shader.add_array(MemorySpace::Private, scan->type, 1);
  const Expr place = kernel.pool->index(0);
  shader.body.push_back({.stores = {shader.write(error, place, scan.like(0))}});
  const kernel::Compensated next = kernel::combine_compensated(
      static_cast<Kind>(scan->imm), {scan[0], shader.read(error, place)}, scan[1], /*has_fma=*/false);
  totals.value = next.total;
  return {totals, shader.write(error, place, next.error)};
}

// An invocation for each point of the parallel axes, which goes through the others in order.
void add_serial(const Kernel& kernel, const Exprs& parallel, const Exprs& serial, const Target& target, Job& job) {
  const int64_t size = full_group(target) / 4;
  const int64_t steps = product(kernel::extents_of(serial));
  const int64_t most = trips_at_once(kernel);
  const int64_t rounds = ceil_div(steps, most);
  Shader shader(kernel.pool, kernel.buffer_count, ceil_div(product(kernel::extents_of(parallel)), size), size,
                {"serial"});
  const Expr exists = Shader::bind(parallel, shader.group * size + shader.invocation, shader.body);
  const Expr round = shader.parameters[0] = kernel.pool->fresh_var(rounds);
  const Expr step = kernel.pool->fresh_var(steps);
  Block body;
  Shader::bind(serial, step, body);
  Statement& write = body.emplace_back(Statement{.stores = lower_serially(with_compensation(kernel, steps, shader))});
  for (kernel::Store& store : write.stores) store.guard = store.guard & exists;
  shader.body.push_back(for_range(step, round * most, kernel::min_index(round * most + most, steps), std::move(body)));
  const Job::Launch first = job.add(std::move(shader), work_of(kernel).total() / static_cast<double>(rounds));
  for (int64_t i = 1; i < rounds; ++i) job.launches.emplace_back(first).parameters[0] = i;
}

void add_any(const Kernel& kernel, const Target& target, Job& job) {
  if (kernel.is_parallel()) return add_parallel(with_split_k(kernel, target, job), target, job);
  Exprs parallel;
  Exprs serial;
  for (const Axis& axis : kernel.axes) (axis.order == Axis::Order::Parallel ? parallel : serial).push_back(axis.var);
  // A scan reads one place and writes the next. A scatter reads only where it writes.
  const bool scatters = std::ranges::all_of(kernel.stores, [&](const kernel::Store& store) {
    return reads_only_what_it_writes(kernel, store.buffer, store.buffer);
  });
  if (scatters && product(kernel::extents_of(serial)) > kFewUpdates) return schedule_scatter(kernel, target, job);
  add_serial(kernel, parallel, serial, target, job);
}

}  // namespace

int64_t trips_at_once(const Kernel& kernel) {
  uint64_t trips = 1;
  for (Expr node : kernel::post_order(kernel::roots_of(kernel.stores)))
    trips += node.is(Kind::Math) ? most_trips(node) : 0;
  return std::max<int64_t>(kMostTrips / static_cast<int64_t>(std::bit_floor(trips)), 2);
}

void schedule(const Kernel& kernel, const Target& target, Job& job) {
  add_any(kernel, target, job);
  if (!kernel.tile) return;
  for (Shader& shader : job.shaders) shader.parameters[1] = kernel.tile;
  for (Job::Launch& launch : job.launches) launch.operations /= static_cast<double>(kernel.tile.extent());
}

}  // namespace canter::gpu
