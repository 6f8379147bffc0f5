#include "compiler/gpu/backend.h"

#include <algorithm>
#include <map>

#include "abi/routines.h"
#include "compiler/emit/spirv/emit.h"
#include "compiler/gpu/copy.h"
#include "compiler/gpu/fft.h"
#include "compiler/gpu/predication.h"
#include "compiler/gpu/schedule.h"
#include "compiler/gpu/scratch.h"
#include "compiler/gpu/small_loop.h"
#include "compiler/gpu/sort.h"
#include "compiler/gpu/triangular.h"
#include "compiler/gpu/tune.h"
#include "compiler/gpu/watchdog.h"
#include "compiler/gpu/workgroup.h"
#include "compiler/kernel/index.h"
#include "compiler/plan/arena.h"
#include "compiler/plan/binder.h"
#include "compiler/plan/rotation.h"

namespace canter::gpu {
namespace {

using StepKind = plan::Step::Kind;

constexpr int64_t kLargestAllocation = int64_t{1} << 30;  // Bytes that Vulkan promises.

using RoutineSchedule = void (*)(const RoutineStep& step, const Target& target, Job& job);

// Null for a routine that runs on the host.
RoutineSchedule schedule_of(const RoutineStep& routine, const Target& target) {
  if (routine.name == routine_name::kSort) return schedule_sort;
  if (routine.name == routine_name::kRowFft) return schedule_row_fft;
  if (routine.name == routine_name::kCholesky && fits_workgroup(routine, target)) return schedule_cholesky;
  if (routine.name == routine_name::kLowerSolve && fits_workgroup(routine, target)) return schedule_lower_solve;
  return nullptr;
}

Step repeat(const plan::Step& loop, int64_t times, Steps body) {
  Step step = Binder::describe(loop);
  step.action = RepeatStep{times, std::move(body)};
  return step;
}

class ProgramBuilder {
 public:
  ProgramBuilder(const plan::Plan& plan, const Target& target, int64_t segment_bytes, Dump& dump, Program& program)
      : plan_(plan),
        target_(target),
        dump_(dump),
        program_(program),
        binder_(plan, program),
        scratch_(plan.arena_bytes, segment_bytes) {}

  void build() {
    program_.steps = translate(plan_.steps);
    scratch_.extend_arena(program_);
    program_.target = to_string(needs_);
  }

 private:
  // A job whose shaders have become the program's code.
  struct Compiled {
    std::vector<int64_t> scratch_bytes;
    std::vector<Job::Launch> launches;
    kernel::Work work;
  };

  // Returns its place in the program's code. `misalignments` are as for emit_spirv().
  size_t add_code(const plan::Step& source, const Shader& shader, std::vector<int> misalignments) {
    Spirv spirv = emit_spirv(shader, target_, std::move(misalignments));
    if (const std::string missing = first_missing(to_string(spirv.needs), target_.gpu); !missing.empty()) {
      const std::string message =
          fmt::format("it needs {}, which this Vulkan device does not offer; use the CPU device for it", missing);
      if (source.node != nullptr) fail_at(*source.node, ErrorKind::Unsupported, message);
      fail(ErrorKind::Unsupported, "a copy cannot run: {}", message);
    }
    needs_.add(spirv.needs);
    const std::string_view bytes(reinterpret_cast<const char*>(spirv.image.data()), spirv.image.size());
    const auto [entry, is_new] = code_.try_emplace(std::string(bytes), program_.code.size());
    if (is_new) {
      std::string op = Binder::describe(source).name;
      op.erase(0, op.find('.') + 1);  // A routine's prefix.
      const std::string name = fmt::format("{}_{:06x}", op, std::hash<std::string_view>()(bytes) & 0xFFFFFFU);
      if (dump_.enabled()) dump_.write(name + ".loops.txt", to_string(shader));
      dump_.write(name + ".spv", bytes);
      program_.code.push_back(std::make_shared<MachineCode>(MachineCode{name, std::move(spirv.image), 0, 4}));
    }
    return entry->second;
  }

  // `fill` schedules the step's work.
  Compiled compile(const plan::Step& source, const std::function<void(Job&)>& fill) {
    Job job{.buffer_count = static_cast<int>(source.slots.size())};
    for (const plan::Slot& slot : source.slots) job.misalignments.push_back(misalignment_of(slot));
    fill(job);
    if (predicate_) {
      std::ranges::for_each(job.shaders, add_predicate);
      for (Job::Launch& launch : job.launches) launch.buffers.push_back(buffers_in(job));
    }
    std::map<size_t, size_t> code_of_shader;
    for (Job::Launch& launch : job.launches) {
      const auto [entry, is_new] = code_of_shader.try_emplace(launch.shader);
      if (is_new) {
        std::vector<int> misalignments;
        for (const int buffer : launch.buffers)
          misalignments.push_back(buffer < job.buffer_count ? misalignment_of(source.slots[buffer]) : 0);
        entry->second = add_code(source, job.shaders[launch.shader], std::move(misalignments));
      }
      launch.shader = entry->second;
    }
    return {std::move(job.scratch_bytes), std::move(job.launches)};
  }

  const Compiled& compile_kernel(const plan::Step& source, kernel::Kernel kernel) {
    if (source.node != nullptr && source.node->op == Op::Scatter && source.node->attributes.flag("unique_indices")) {
      for (kernel::Axis& axis : kernel.axes) axis.order = kernel::Axis::Order::Parallel;
    }
    std::vector<int> misalignments;
    for (const plan::Slot& slot : source.slots) misalignments.push_back(misalignment_of(slot));
    const auto key = std::tuple(fingerprint(kernel), misalignments, predicate_.has_value());
    if (!jobs_.contains(key)) {
      kernel = import_kernel(kernel, std::make_shared<kernel::Pool>());
      const kernel::Work work = work_of(kernel);
      const Target tuned = tune(kernel, misalignments, target_);
      Compiled compiled = compile(source, [&](Job& job) { schedule(kernel, tuned, job); });
      compiled.work = work;
      const double slowdown = slowdown_of(kernel);
      for (Job::Launch& launch : compiled.launches) launch.operations *= slowdown;
      jobs_.emplace(key, std::move(compiled));
    }
    return jobs_.at(key);
  }

  void add_launches(const Compiled& job, const plan::Step& source, std::vector<Address> buffers, Steps& steps) {
    for (const int64_t bytes : job.scratch_bytes) buffers.push_back(scratch_.take(bytes));
    if (predicate_) buffers.push_back(*predicate_);
    for (const Job::Launch& launch : job.launches) {
      const bool is_first = &launch == job.launches.data();
      DispatchStep dispatch = {.code = static_cast<uint32_t>(launch.shader),
                               .workgroups = launch.groups,
                               .most_at_once = groups_at_once(launch),
                               .needs_barrier = !is_first || !source.joins_wave,
                               .parameters = launch.parameters,
                               .operations = operations_of(launch)};
      for (const int buffer : launch.buffers) dispatch.buffers.push_back(buffers[buffer]);
      steps.push_back({.action = std::move(dispatch),
                       .name = program_.code[launch.shader]->name,
                       .source = Binder::describe(source).source,
                       .flops = static_cast<int64_t>(job.work.flops) / std::ssize(job.launches),
                       .bytes = static_cast<int64_t>(job.work.bytes) / std::ssize(job.launches)});
    }
  }

  void add_kernel(const plan::Step& source, const kernel::Kernel& kernel, Steps& steps) {
    add_launches(compile_kernel(source, kernel), source, binder_.addresses_of(source), steps);
  }

  // The tiles go one after the other, so the arrays that only the chain sees take the room of one.
  void add_chain(const plan::Step& chain, Steps& steps) {
    std::map<int, Address> tile_places;
    for (const plan::Step& inner : chain.bodies[0]) {
      for (const plan::Slot& slot : inner.slots) {
        const plan::Storage& storage = plan_.storages[slot.storage];
        if (storage.kind == plan::Storage::Kind::Tile && !tile_places.contains(slot.storage))
          tile_places[slot.storage] = scratch_.take(storage.bytes);
      }
    }
    const int64_t tiles_end = scratch_.used();
    const int64_t tiles = chain.bodies[0][0].kernel->tile.extent();
    for (uint32_t tile = 0; tile < tiles; ++tile) {
      for (const plan::Step& inner : chain.bodies[0]) {
        std::vector<Address> buffers;
        for (const plan::Slot& slot : inner.slots)
          buffers.push_back(tile_places.contains(slot.storage) ? tile_places[slot.storage] : binder_.address_of(slot));
        Compiled job = compile_kernel(inner, *inner.kernel);
        for (Job::Launch& launch : job.launches) launch.parameters[1] = tile;
        job.work.flops /= static_cast<double>(tiles);
        job.work.bytes /= static_cast<double>(tiles);
        scratch_.rewind(tiles_end);
        add_launches(job, inner, std::move(buffers), steps);
      }
    }
  }

  void add_routine(const plan::Step& source, Steps& steps) {
    const RoutineStep routine = binder_.routine_of(source);
    const RoutineSchedule schedule_routine = schedule_of(routine, target_);
    if (schedule_routine == nullptr) return add_for_host(source, steps);
    add_launches(compile(source, [&](Job& job) { schedule_routine(routine, target_, job); }), source, routine.buffers,
                 steps);
  }

  void add_for_host(const plan::Step& source, Steps& steps) {
    expect(!predicate_, "the host takes no part in predicated steps");
    steps.push_back(binder_.bind(source, [this](const auto& body) { return translate(body); }));
  }

  // Returns what adds a launch of so many trips.
  auto compile_small_loop(const plan::Step& loop, SmallLoop& small) {
    const plan::Step whole = {.kind = StepKind::While, .node = loop.node, .slots = small.slots};
    const Compiled compiled =
        compile(whole, [&](Job& job) { job.add(std::move(small.shader), small.trip_operations); });
    return [this, whole, compiled](int64_t trips, Steps& steps) {
      Compiled job = compiled;
      job.launches[0].parameters[0] = trips;
      job.launches[0].operations *= static_cast<double>(trips);
      add_launches(job, whole, binder_.addresses_of(whole), steps);
    };
  }

  void add_repetition(const plan::Step& loop, const plan::Repetition& part, Steps& steps) {
    std::optional<SmallLoop> small =
        part.times > 1 ? schedule_small_loop(plan_, loop, part.steps, target_) : std::nullopt;
    if (!small) return steps.push_back(repeat(loop, part.times, translate(part.steps)));
    const auto add_trips = compile_small_loop(loop, *small);
    const int64_t full_launches = (part.times - 1) / small->most_trips;
    if (full_launches > 0) {
      Steps launch;
      add_trips(small->most_trips, launch);
      steps.push_back(repeat(loop, full_launches, std::move(launch)));
    }
    add_trips(part.times - full_launches * small->most_trips, steps);
  }

  // Adds the launch that sets a predicate for each of the step's bodies, and then has `add_bodies` add those.
  void add_predicated(const plan::Step& source, Steps& steps, const std::function<void(Address first)>& add_bodies) {
    const Address predicates = scratch_.take(std::ssize(source.bodies) * kPredicateBytes);
    const int64_t outer_scratch = std::exchange(held_scratch_, scratch_.used());
    const std::optional<Address> outer = std::exchange(predicate_, std::nullopt);
    std::vector<Address> buffers = {binder_.address_of(source.slots[0]), predicates};
    if (outer) buffers.push_back(*outer);
    plan::Step setter = {.node = source.node, .slots = {source.slots[0]}};
    setter.slots.resize(buffers.size());  // Scratch is aligned.
    add_launches(compile_kernel(setter, predicates_kernel(source, outer.has_value())), setter, buffers, steps);
    add_bodies(predicates);
    predicate_ = outer;
    held_scratch_ = outer_scratch;
  }

  void add_under(Address predicates, size_t number, const std::vector<plan::Step>& body, Steps& steps) {
    predicate_ = {Space::Arena, 0, predicates.offset + number * kPredicateBytes};
    std::ranges::move(translate(body), std::back_inserter(steps));
  }

  void add_case(const plan::Step& choice, Steps& steps) {
    if (!predicate_ && !is_worth_predicating(choice)) return add_for_host(choice, steps);
    add_predicated(choice, steps, [&](Address predicates) {
      for (size_t i = 0; i < choice.bodies.size(); ++i) add_under(predicates, i, choice.bodies[i], steps);
    });
  }

  // The host reads the condition after several trips, of which those past the loop's end do nothing.
  void add_uncounted_loop(const plan::Step& loop, Steps& steps) {
    WhileStep rounds = {.condition = binder_.address_of(loop.slots[0])};
    if (std::optional<SmallLoop> small = schedule_small_loop(plan_, loop, {}, target_)) {
      compile_small_loop(loop, *small)(small->most_trips, rounds.test);
    } else if (const int64_t trips = trips_between_reads(loop); trips > 1) {
      std::ranges::move(translate(loop.bodies[0]), std::back_inserter(steps));
      Steps trip;
      add_predicated(loop, trip, [&](Address predicates) {
        add_under(predicates, 1, loop.bodies[1], trip);
        add_under(predicates, 1, loop.bodies[0], trip);
      });
      rounds.test.push_back(repeat(loop, trips, std::move(trip)));
    } else {
      return add_for_host(loop, steps);
    }
    steps.emplace_back(Binder::describe(loop)).action = std::move(rounds);
  }

  void add_loop(const plan::Step& loop, Steps& steps) {
    if (!loop.trips) return add_uncounted_loop(loop, steps);
    for (const plan::Repetition& part : repetitions_of(loop)) add_repetition(loop, part, steps);
  }

  Steps translate(const std::vector<plan::Step>& sources) {
    Steps steps;
    for (const plan::Step& source : sources) {
      if (!source.joins_wave) scratch_.rewind(held_scratch_);
      switch (source.kind) {
        case StepKind::Kernel: add_kernel(source, *source.kernel, steps); break;
        case StepKind::Copy: add_kernel(source, copy_kernel(source), steps); break;
        case StepKind::Chain: add_chain(source, steps); break;
        case StepKind::Routine: add_routine(source, steps); break;
        case StepKind::While: add_loop(source, steps); break;
        case StepKind::Case: add_case(source, steps); break;
      }
    }
    return steps;
  }

  const plan::Plan& plan_;
  const Target& target_;
  Dump& dump_;
  Program& program_;
  Binder binder_;
  Scratch scratch_;
  std::optional<Address> predicate_;  // Of the steps that are being added.
  int64_t held_scratch_ = 0;          // By it and those around it.
  GpuFeatures needs_;
  std::map<std::tuple<kernel::Fingerprint, std::vector<int>, bool>, Compiled> jobs_;
  std::map<std::string, size_t> code_;
};

// The size of allocation that the arena is cut into. A device that runs the plan must allow its largest temporary.
int64_t segment_bytes_for(const plan::Plan& plan, const Target& target) {
  int64_t bytes = Config{"arena"}.choose(target, "segment_bytes", kLargestAllocation, {64, kLargestAllocation});
  for (const plan::Storage& storage : plan.storages) {
    if (storage.kind == plan::Storage::Kind::Temporary) bytes = std::max(bytes, storage.bytes);
  }
  return kernel::round_up(bytes, 64);
}

}  // namespace

void build_program(const plan::Plan& plan, const Target& target, Dump& dump, Program& program) {
  dump.stage("generate-code", [&] {
    const int64_t segment_bytes = segment_bytes_for(plan, target);
    if (plan.arena_bytes <= segment_bytes) return ProgramBuilder(plan, target, segment_bytes, dump, program).build();
    plan::Plan segmented = plan;
    for (const int64_t cut : lay_out_arena_in_segments(segmented, segment_bytes)) program.arena_cuts.push_back(cut);
    ProgramBuilder(segmented, target, segment_bytes, dump, program).build();
  });
}

}  // namespace canter::gpu
