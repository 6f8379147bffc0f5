// add_atomic_scatter(). Where many updates go to a small array, as in a histogram:
//
//   for each workgroup's share of the updates:
//     clear a few copies of the array in shared memory  // Neighbouring invocations use different ones.
//     for each update:  combine it with a copy, atomically
//     for each element:  combine its copies with the array, atomically
//
// Otherwise each invocation takes one update straight to the array.
#include "compiler/gpu/scatter.h"
#include "compiler/gpu/workgroup.h"
#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;

constexpr int64_t kUpdatesPerElement = 4;  // The fewest in a workgroup that pay for clearing and flushing a copy.
constexpr int64_t kWantedGroups = 1024;    // Enough for a large GPU.
constexpr int64_t kLongestShare = 128;     // Updates of one invocation, unless the array's size asks for more.
constexpr int64_t kMostCopies = 8;
constexpr int64_t kCopiedElements = 1024;  // In all the copies of a small array.
constexpr double kAtomicOperations = 100;  // What an atomic costs if its neighbours collide with it.

Exprs vars_of(const kernel::Kernel& kernel) {
  Exprs vars;
  for (const kernel::Axis& axis : kernel.axes) vars.push_back(axis.var);
  return vars;
}

Shader straight_to_memory(const kernel::Kernel& kernel, Kind op, const kernel::Store& update, int64_t group_size) {
  Shader shader(kernel.pool, kernel.buffer_count, ceil_div(kernel.points(), group_size), group_size,
                {"atomic-scatter"});
  const Expr exists = Shader::bind(vars_of(kernel), shader.group * group_size + shader.invocation, shader.body);
  shader.body.push_back(atomic_write(op, {{update.buffer, update.index, update.value, update.guard & exists}}));
  return shader;
}

Shader through_shared_memory(const kernel::Kernel& kernel, Kind op, const kernel::Store& update, int64_t group_size) {
  kernel::Pool& pool = *kernel.pool;
  const int64_t size = update.index->hi + 1;
  const int64_t copies = std::clamp<int64_t>(kCopiedElements / next_power_of_two(size), 1, kMostCopies);
  const int64_t even_share = std::min(kernel.points() / (group_size * kWantedGroups), kLongestShare);
  const int64_t share =
      std::min(std::max(even_share, ceil_div(kUpdatesPerElement * size, group_size)), trips_at_once(kernel));
  Shader shader(kernel.pool, kernel.buffer_count, ceil_div(kernel.points(), group_size * share), group_size,
                {"histogram", {{"copies", copies}, {"share", share}}});
  const int bins = shader.add_array(MemorySpace::Workgroup, Scalar::I32, size * copies);
  const Expr identity = identity_of(op, pool, Scalar::I32);

  const Expr turn = loop_var(pool, ceil_div(size, group_size));
  const Expr element = turn * group_size + shader.invocation;
  Statement clear;
  Expr total = identity;
  for (int64_t copy = 0; copy < copies; ++copy) {
    clear.stores.push_back({bins, element * copies + copy, identity, in_range(element, size)});
    total = binary(op, total, shader.read(bins, element * copies + copy));
  }
  shader.body = for_all(turn, {clear});
  shader.body.push_back(barrier());

  const Expr trip = loop_var(pool, share);
  Block each_trip;
  const Expr exists =
      Shader::bind(vars_of(kernel), (shader.group * share + trip) * group_size + shader.invocation, each_trip);
  const Expr bin = update.index * copies + floor_mod(shader.invocation, copies);
  each_trip.push_back(atomic_write(op, {{bins, bin, update.value, update.guard & exists}}));
  append(shader.body, for_all(trip, std::move(each_trip)));
  shader.body.push_back(barrier());

  const Expr has_updates = in_range(element, size) & unequal(total, identity);
  append(shader.body, for_all(turn, {atomic_write(op, {{update.buffer, element, total, has_updates}})}));
  return shader;
}

}  // namespace

void add_atomic_scatter(const kernel::Kernel& kernel, Kind op, const kernel::Store& update, const Target& target,
                        Job& job) {
  const int64_t size = update.index->hi + 1;
  const bool is_histogram = size * 4 <= shared_budget(target) && kernel.points() >= kUpdatesPerElement * size;
  job.add((is_histogram ? through_shared_memory : straight_to_memory)(kernel, op, update, full_group(target)),
          work_of(kernel).total() + kAtomicOperations * static_cast<double>(kernel.points()));
}

}  // namespace canter::gpu
