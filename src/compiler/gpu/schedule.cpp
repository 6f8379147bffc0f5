// schedule(): the choice of a schedule, and the serial one.
#include "compiler/gpu/schedule.h"

#include <algorithm>
#include <bit>

#include "compiler/gpu/reductions.h"
#include "compiler/gpu/scan.h"
#include "compiler/gpu/scatter.h"
#include "compiler/gpu/watchdog.h"
#include "compiler/kernel/compensated.h"
#include "compiler/kernel/index.h"
#include "compiler/kernel/portable_math.h"
#include "compiler/loops/skip.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using kernel::Axis;
using kernel::ceil_div;
using kernel::Kernel;

constexpr int64_t kFewUpdates = 64;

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
  const double operations = work_of(kernel).total() + kSerialStepOperations * static_cast<double>(steps);
  const Job::Launch first = job.add(std::move(shader), operations / static_cast<double>(rounds));
  for (int64_t i = 1; i < rounds; ++i) job.launches.emplace_back(first).parameters[0] = i;
}

void add_any(const Kernel& kernel, const Target& target, Job& job) {
  if (kernel.is_parallel()) return schedule_parallel(kernel, target, job);
  if (const std::optional<LineScan> scan = find_line_scan(kernel)) return schedule_scan(*scan, target, job);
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
  for (Shader& shader : job.shaders) skip_padding(shader, kernel.demand);
  if (!kernel.tile) return;
  for (Shader& shader : job.shaders) shader.parameters[1] = kernel.tile;
  for (Job::Launch& launch : job.launches) launch.operations /= static_cast<double>(kernel.tile.extent());
}

}  // namespace canter::gpu
