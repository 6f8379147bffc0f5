// schedule_small_loop(). One workgroup runs the whole loop, with barriers where the launches would have been.
//
//   copy the small carries into shared memory   // The loop's small temporaries live there too.
//   for each trip:
//     for each wave of kernels:
//       for each kernel:  the invocations share out its parallel axes, and each does the rest of a point
//       barrier
//   copy the carries back
#include "compiler/gpu/small_loop.h"

#include <map>

#include "compiler/emit/spirv/emit.h"
#include "compiler/gpu/copy.h"
#include "compiler/gpu/reductions.h"
#include "compiler/gpu/watchdog.h"
#include "compiler/gpu/workgroup.h"
#include "compiler/kernel/compensated.h"
#include "compiler/kernel/index.h"
#include "compiler/plan/rotation.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;
using kernel::Kernel;
using plan::Slot;
using PlanSteps = std::vector<plan::Step>;
using StepKind = plan::Step::Kind;

// Depth is the operations that one invocation does one after the other. The first two are estimates.
constexpr double kLaunchDepth = 1000;  // What takes as long as a small dependent dispatch, about 3 µs.
constexpr double kBarrierDepth = 50;
constexpr int64_t kLargestCode = 8000;  // By code_size(), to bound the driver's time.
constexpr size_t kMostArguments = 48;   // Their addresses stay in registers.
constexpr int kDeepestNest = 8;         // Of loops.
constexpr int kMostKernelVars = 64;
constexpr int kFirstKernelVar = 16;            // The variables below it are the shader's and its loops'.
constexpr int64_t kMostUncountedTrips = 1024;  // In a launch. Those after the loop's end are empty, but not free.
constexpr int64_t kLavapipeTrips = 65535;      // A program for an unknown device may have to run there.

std::shared_ptr<const Kernel> kernel_of(const plan::Step& step) {
  return step.kernel ? step.kernel : std::make_shared<Kernel>(copy_kernel(step));
}

struct AxisVars {
  explicit AxisVars(const Kernel& kernel) {
    for (const kernel::Axis& axis : kernel.axes)
      (axis.order == kernel::Axis::Order::Parallel ? parallel : serial).push_back(axis.var);
  }

  Exprs parallel, serial;
};

// The depth of computing `roots` once. What reads memory that the loop writes is not hoisted out of a reduction.
double depth_of(const Exprs& roots, kernel::ExprMap<double>& of_reductions) {
  double depth = 0;
  for (Expr node : kernel::post_order(roots, [](Expr each) { return !each.is(Kind::Reduce); })) {
    if (node.is(Kind::Reduce) && !of_reductions.contains(node)) {
      const double each_point = 1 + depth_of({node->args.begin(), node->args.end()}, of_reductions);
      of_reductions[node] = each_point * static_cast<double>(kernel::Reduction(node).points());
    }
    depth += node.is(Kind::Reduce) ? of_reductions[node] : gpu_cost_of(node);
  }
  return depth;
}

// How a loop uses some storage.
struct Use {
  bool is_written = false;
  int element_bits = 0;  // Or -1 if its accesses differ in that, so that it cannot be a typed array.
  std::set<int64_t> offsets;
};

// What one trip of a loop costs and touches.
class Survey {
 public:
  explicit Survey(int64_t group_size) : group_size_(group_size) {}

  // Adds steps that are run `times` times, within `nest` loops.
  void add(const PlanSteps& steps, double times, int nest) {
    for (const plan::Step& step : steps) {
      if (!fits) return;
      waves += step.joins_wave ? 0 : times;
      if (step.kind == StepKind::Kernel || step.kind == StepKind::Copy) {
        add_kernel(*kernel_of(step), step.slots, times);
      } else if (step.kind == StepKind::Case) {
        add_access(step.slots[0], step.bytes == 1 ? 8 : 32, /*writes=*/false);
        for (const PlanSteps& branch : step.bodies) add(branch, times, nest);
      } else if (step.trips && nest < kDeepestNest) {
        for (const plan::Repetition& part : plan::repetitions_of(step))
          add(part.steps, times * static_cast<double>(part.times), nest + 1);
      } else {
        fits = false;
      }
    }
  }

  void add_access(const Slot& slot, int bits, bool writes) {
    Use& use = uses[slot.storage];
    const bool is_alike =
        (use.element_bits == 0 || use.element_bits == bits) && bits >= 8 && bits <= 32 && slot.offset % (bits / 8) == 0;
    use.element_bits = is_alike ? bits : -1;
    use.is_written |= writes;
    use.offsets.insert(slot.offset);
  }

  bool fits = true;
  double depth = 0;
  double waves = 0;
  int64_t widest = 1;  // The most parallel points of a kernel.
  std::map<int, Use> uses;

 private:
  void add_kernel(const Kernel& kernel, const std::vector<Slot>& slots, double times) {
    const Exprs roots = roots_of(kernel.stores);
    const AxisVars vars(kernel);
    const int64_t points = product(kernel::extents_of(vars.parallel));
    const int64_t steps = product(kernel::extents_of(vars.serial));
    kernel::ExprMap<double> of_reductions;
    depth += times * static_cast<double>(ceil_div(points, group_size_) * steps) * (1 + depth_of(roots, of_reductions));
    widest = std::max(widest, points);
    code_ += kernel::code_size(roots);
    fits = code_ <= kLargestCode && kernel.pool->var_count() + std::ssize(of_reductions) <= kMostKernelVars &&
           !needs_compensation(kernel.stores[0].value, steps);
    for (const kernel::Store& store : kernel.stores)
      add_access(slots[store.buffer], bits_of(store.value->type), /*writes=*/true);
    for (Expr node : kernel::post_order(roots)) {
      if (is_load(node))
        add_access(slots[LoadView(node).buffer], node.is(Kind::Load) ? bits_of(node->type) : 4, /*writes=*/false);
    }
  }

  int64_t group_size_;
  int64_t code_ = 0;
};

// Where each storage is while the loop runs.
struct Placement {
  std::map<int, int64_t> shared;  // The elements of those in shared memory.
  std::vector<int> shared_carries;
  std::vector<Slot> arguments;
};

Placement place_storage(const plan::Plan& plan, const plan::Step& loop, const Survey& survey, int64_t shared_bytes) {
  std::multimap<int64_t, int> by_size;
  for (const auto& [storage, use] : survey.uses) {
    const bool is_condition = storage == loop.slots[0].storage;
    if (use.is_written && use.element_bits > 0 && !is_condition)
      by_size.emplace(plan.storages[storage].bytes * 8 / use.element_bits, storage);
  }
  Placement placement;
  for (const auto& [elements, storage] : by_size) {
    shared_bytes -= 4 * elements;  // A narrow element takes a word there.
    if (shared_bytes >= 0 && elements > 0) placement.shared[storage] = elements;
  }
  for (const auto& [storage, use] : survey.uses) {
    if (!placement.shared.contains(storage)) {
      for (const int64_t offset : use.offsets) placement.arguments.push_back({storage, offset});
    } else if (std::ranges::count(loop.slots, storage, &Slot::storage) > 0) {
      placement.shared_carries.push_back(storage);
      placement.arguments.push_back({storage});
    }
  }
  return placement;
}

class LoopBuilder {
 public:
  LoopBuilder(const Survey& survey, const Placement& placement, int64_t group_size)
      : uses_(survey.uses),
        placement_(placement),
        shader_(std::make_shared<kernel::Pool>(), static_cast<int>(placement.arguments.size()), 1, group_size,
                {"small-loop"}),
        pool_(*shader_.pool) {
    for (const auto& [storage, elements] : placement.shared)
      arrays_[storage] =
          shader_.add_array(MemorySpace::Workgroup, kernel::integer_of(uses_.at(storage).element_bits), elements);
  }

  Shader build(const plan::Step& loop, const PlanSteps& trip, int64_t most_trips) && {
    shader_.parameters[0] = pool_.fresh_var(most_trips + 1);
    const Expr each_trip = pool_.fresh_var(most_trips);
    next_loop_var_ = pool_.var_count();
    copy_carries(/*back=*/false);
    shader_.body.push_back(barrier(BarrierKind::Buffers));
    Block body = loop.trips ? translate(trip) : uncounted_trip(loop);
    shader_.body.push_back(for_range(each_trip, pool_.index(0), shader_.parameters[0], std::move(body)));
    copy_carries(/*back=*/true);
    pool_.reuse_vars(kernel::kMaxVars - kMostKernelVars / 2);
    return std::move(shader_);
  }

 private:
  int argument_of(const Slot& slot) const {
    return static_cast<int>(std::ranges::find(placement_.arguments, slot) - placement_.arguments.begin());
  }

  Expr shared_index(const Slot& slot, Expr index) const {
    return index + slot.offset * 8 / uses_.at(slot.storage).element_bits;
  }

  Expr read(const Slot& slot, Kind kind, Scalar type, int64_t size, Expr index) const {
    if (arrays_.contains(slot.storage))
      return bitcast(shader_.read(arrays_.at(slot.storage), shared_index(slot, index)), type);
    const std::array<int64_t, 2> view = {size, uses_.at(slot.storage).is_written ? 1 : 0};
    return make(kind, type, std::array{index}, argument_of(slot), view);
  }

  kernel::Store write(const Slot& slot, const kernel::Store& store) const {
    if (!arrays_.contains(slot.storage)) return {argument_of(slot), store.index, store.value, store.guard};
    return {arrays_.at(slot.storage), shared_index(slot, store.index), bits(store.value), store.guard};
  }

  // Runs `body` once for each point of `vars`, shared out among the invocations.
  Statement share_out(const Exprs& vars, Block body) {
    const int64_t group_size = shader_.invocation.extent();
    const Expr turn = loop_var(pool_, ceil_div(product(kernel::extents_of(vars)), group_size));
    Block each_turn;
    const Expr exists = Shader::bind(vars, turn * group_size + shader_.invocation, each_turn);
    each_turn.push_back(if_then(exists, std::move(body)));
    return scope(for_all(turn, std::move(each_turn)));
  }

  void copy_carries(bool back) {
    for (const int storage : placement_.shared_carries) {
      pool_.reuse_vars(kFirstKernelVar);
      const int array = arrays_.at(storage);
      const int argument = argument_of({storage});
      const Buffer buffer = shader_.buffers[array];
      const Expr element = pool_.fresh_var(buffer.size);
      const Expr value = load(back ? array : argument, buffer.type, buffer.size, element, /*written=*/true);
      shader_.body.push_back(
          share_out({element}, {write_all({shader_.write(back ? argument : array, element, value)})}));
    }
  }

  Statement translate_kernel(Kernel kernel, const std::vector<Slot>& slots) {
    pool_.reuse_vars(kFirstKernelVar);
    kernel::Substitution import([&](Expr node, std::span<const Expr> args) {
      if (node.is(Kind::Var)) return pool_.var(static_cast<int>(node->imm) + kFirstKernelVar, node.extent());
      if (node.is(Kind::Placeholder))
        return pool_.intern(node->kind, node->type, {}, node->imm,
                            std::array{node->ints[0] + kFirstKernelVar, node->ints[1]});
      if (is_load(node))
        return read(slots[LoadView(node).buffer], node->kind, node->type, LoadView(node).size, args[0]);
      return args.empty() ? import_leaf(pool_, node) : make(node->kind, node->type, args, node->imm, node->ints);
    });
    for (kernel::Axis& axis : kernel.axes) axis.var = import(axis.var);
    kernel::Stores stores = lower_serially(substitute(kernel.stores, import));
    for (kernel::Store& store : stores) store = write(slots[store.buffer], store);
    const AxisVars vars(kernel);
    Block body = {write_all(std::move(stores))};
    for (auto var = vars.serial.rbegin(); var != vars.serial.rend(); ++var) body = for_all(*var, std::move(body));
    return share_out(vars.parallel, std::move(body));
  }

  // What ends a wave that touches `slots`.
  Statement barrier_after(const std::vector<Slot>& slots) const {
    const bool orders_buffers = std::ranges::any_of(slots, [&](const Slot& slot) {
      return uses_.contains(slot.storage) && uses_.at(slot.storage).is_written && !arrays_.contains(slot.storage);
    });
    return barrier(orders_buffers ? BarrierKind::Buffers : BarrierKind::Workgroup);
  }

  // Every invocation reads the scalar before any goes on to what may overwrite it.
  void read_scalar(const Slot& slot, Scalar type, const Variable& variable, Block& block) const {
    const Expr scalar = read(slot, Kind::Load, type, 1, pool_.index(0));
    append(block, {write_all({variable.becomes(unsigned_cast(scalar, Scalar::I32))}), barrier_after({slot})});
  }

  void translate_case(const plan::Step& step, Block& block) {
    const Variable index(shader_, Scalar::I32);
    read_scalar(step.slots[0], step.bytes == 1 ? Scalar::I8 : Scalar::I32, index, block);
    const Expr chosen = binary(Kind::UMin, *index, (*index).like_bits(std::ssize(step.bodies) - 1));
    for (int64_t i = 0; i < std::ssize(step.bodies); ++i)
      block.push_back(if_then(equal(chosen, chosen.like_bits(i)), translate(step.bodies[i])));
  }

  void translate_counted_loop(const plan::Step& loop, Block& block) {
    for (const plan::Repetition& part : plan::repetitions_of(loop)) {
      const Expr trip = pool_.var(next_loop_var_++, part.times);
      append(block, for_all(trip, translate(part.steps)));
      --next_loop_var_;
    }
  }

  // The block ends with a barrier, unless it does nothing.
  Block translate(const PlanSteps& steps) {
    Block block;
    std::vector<Slot> wave;
    for (size_t i = 0; i < steps.size(); ++i) {
      const plan::Step& step = steps[i];
      if (step.kind == StepKind::Case) {
        translate_case(step, block);
      } else if (step.kind == StepKind::While) {
        translate_counted_loop(step, block);
      } else {
        block.push_back(translate_kernel(*kernel_of(step), step.slots));
        wave.insert(wave.end(), step.slots.begin(), step.slots.end());
        if (i + 1 == steps.size() || !steps[i + 1].joins_wave) block.push_back(barrier_after(std::exchange(wave, {})));
      }
    }
    return block;
  }

  Block uncounted_trip(const plan::Step& loop) {
    const Variable condition(shader_, Scalar::I32);
    shader_.body.push_back(write_all({condition.becomes(pool_.constant(Scalar::I32, 1))}));
    const Expr goes_on = unequal(*condition, (*condition).like(0));
    Block trip = translate(loop.bodies[0]);
    read_scalar(loop.slots[0], Scalar::I8, condition, trip);
    trip.push_back(if_then(goes_on, translate(loop.bodies[1])));
    return {if_then(goes_on, std::move(trip))};
  }

  const std::map<int, Use>& uses_;
  const Placement& placement_;
  Shader shader_;
  kernel::Pool& pool_;
  std::map<int, int> arrays_;  // By storage.
  int next_loop_var_ = 0;
};

// How many trips the driver lets a shader make, from the loops in a shader of one.
int64_t trips_allowed(Shader one_trip, const std::vector<Slot>& arguments, const Target& target) {
  std::vector<int> misalignments;
  for (const Slot& slot : arguments) misalignments.push_back(misalignment_of(slot));
  const int64_t limit =
      target.gpu.family.empty() ? std::min(target.gpu.loop_trips, kLavapipeTrips) : target.gpu.loop_trips;
  return limit / emit_spirv(std::move(one_trip).with_parallel_loops(), target, misalignments).needs.loop_trips;
}

}  // namespace

std::optional<SmallLoop> schedule_small_loop(const plan::Plan& plan, const plan::Step& loop, const PlanSteps& trip,
                                             const Target& target) {
  Survey survey(full_group(target));
  if (loop.trips) {
    survey.add(trip, 1, 1);
  } else {
    survey.add_access(loop.slots[0], 8, /*writes=*/false);
    for (const PlanSteps& body : loop.bodies) survey.add(body, 1, 1);
  }
  if (!survey.fits || survey.waves == 0 || survey.depth > kLaunchDepth * survey.waves) return std::nullopt;
  const Placement placement = place_storage(plan, loop, survey, shared_budget(target));
  if (placement.arguments.size() > kMostArguments) return std::nullopt;

  const int64_t group_size = std::clamp<int64_t>(next_power_of_two(survey.widest), 32, full_group(target));
  const auto build = [&](int64_t trips) { return LoopBuilder(survey, placement, group_size).build(loop, trip, trips); };
  const double trip_operations = (survey.depth + kBarrierDepth * survey.waves) * kDepthOperations;
  const int64_t most_trips =
      std::min({loop.trips.value_or(kMostUncountedTrips), static_cast<int64_t>(kMostOperationsAtOnce / trip_operations),
                trips_allowed(build(1), placement.arguments, target)});
  if (most_trips < 1) return std::nullopt;
  return SmallLoop{build(most_trips), placement.arguments, most_trips, trip_operations};
}

}  // namespace canter::gpu
