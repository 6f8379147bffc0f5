#include "compiler/gpu/predication.h"

#include <algorithm>
#include <cmath>

#include "compiler/kernel/index.h"
#include "compiler/plan/rotation.h"

namespace canter::gpu {
namespace {

using StepKind = plan::Step::Kind;

// In nanoseconds. The first two were measured on an H200.
constexpr double kReadBackTime = 48'000;  // Submitting, and waiting for the device.
constexpr double kDispatchTime = 1850;
constexpr double kPointTime = 1.0 / 256;               // An estimate: a workgroup that leaves at once, each nanosecond.
constexpr double kMostWastedTime = 6 * kReadBackTime;  // On the trips that are launched after a loop's last.
constexpr int64_t kMostTripsAhead = 16;

// The time to launch steps that do nothing. It is infinite if they need the host, or are not simple launches.
double skipping_time(const std::vector<plan::Step>& steps);

double skipping_time(const plan::Step& step) {
  double time = kDispatchTime;
  switch (step.kind) {
    case StepKind::Kernel: return time + kPointTime * static_cast<double>(step.kernel->points());
    case StepKind::Copy: return time + kPointTime * static_cast<double>(step.bytes) / 4;
    case StepKind::Case:
      for (const std::vector<plan::Step>& branch : step.bodies) time += skipping_time(branch);
      return time;
    case StepKind::While:
      if (!step.trips) return INFINITY;
      for (const plan::Repetition& part : plan::repetitions_of(step))
        time += static_cast<double>(part.times) * skipping_time(part.steps);
      return time;
    case StepKind::Routine:
    case StepKind::Chain: break;
  }
  return INFINITY;
}

double skipping_time(const std::vector<plan::Step>& steps) {
  double time = 0;
  for (const plan::Step& step : steps) time += skipping_time(step);
  return time;
}

// Renumbers the buffers from `first` on, to make room for one.
void shift_buffers(Block& block, int first) {
  for (Statement& statement : block) {
    for (kernel::Store& store : statement.stores) store.buffer += store.buffer >= first ? 1 : 0;
    for (Pointer& pointer : statement.pointers) pointer.buffer += pointer.buffer >= first ? 1 : 0;
    for (Block& body : statement.bodies) shift_buffers(body, first);
  }
}

}  // namespace

bool is_worth_predicating(const plan::Step& choice) { return skipping_time(choice) <= kReadBackTime; }

int64_t trips_between_reads(const plan::Step& loop) {
  const double trip_time = kDispatchTime + skipping_time(loop.bodies[0]) + skipping_time(loop.bodies[1]);
  return std::clamp<int64_t>(static_cast<int64_t>(kMostWastedTime / trip_time), 1, kMostTripsAhead);
}

kernel::Kernel predicates_kernel(const plan::Step& step, bool is_nested) {
  kernel::Kernel kernel{.buffer_count = is_nested ? 3 : 2};
  kernel::Pool& pool = *kernel.pool;
  const Expr branch = pool.fresh_var(std::ssize(step.bodies));
  const Scalar type = step.kind == StepKind::While || step.bytes == 1 ? Scalar::I8 : Scalar::I32;
  const Expr index = unsigned_cast(load(0, type, 1, pool.index(0)), Scalar::I32);
  const Expr chosen = binary(Kind::UMin, index, index.like_bits(branch.extent() - 1));
  const Expr outer = is_nested ? load(2, Scalar::I32, 1, pool.index(0)) : index.like(1);
  const Expr predicate = select(equal(chosen, from_index(branch, Scalar::I32)), outer, index.like(0));
  kernel.axes = {{branch}};
  kernel.stores = {{1, branch * (kPredicateBytes / 4), predicate, pool.boolean(true)}};
  return kernel;
}

void add_predicate(Shader& shader) {
  const int argument = shader.argument_count++;
  shader.buffers.insert(shader.buffers.begin() + argument, {.index = argument});
  shift_buffers(shader.body, argument);
  kernel::Substitution shift_loads([&](Expr node, std::span<const Expr> args) {
    return is_load(node) && node->imm >= argument ? make(node->kind, node->type, args, node->imm + 1, node->ints)
                                                  : Expr();
  });
  substitute(shader.body, shift_loads);

  Block& each_invocation = shader.body.at(0).bodies.at(0).at(0).bodies.at(0);
  const Expr predicate = load(argument, Scalar::I32, 1, shader.pool->index(0));
  each_invocation = {if_then(unequal(predicate, predicate.like(0)), std::move(each_invocation))};
}

}  // namespace canter::gpu
