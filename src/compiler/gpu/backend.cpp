#include "compiler/gpu/backend.h"

#include <algorithm>
#include <map>

#include "abi/routines.h"
#include "compiler/emit/spirv/emit.h"
#include "compiler/gpu/schedule.h"
#include "compiler/gpu/scratch.h"
#include "compiler/gpu/watchdog.h"
#include "compiler/kernel/index.h"
#include "compiler/plan/arena.h"
#include "compiler/plan/binder.h"
#include "compiler/plan/rotation.h"

namespace canter::gpu {
namespace {

using StepKind = plan::Step::Kind;

constexpr int64_t kLargestAllocation = int64_t{1} << 30;  // Bytes that Vulkan promises.

// Storage itself is aligned.
int misalignment_of(const plan::Slot& slot) { return static_cast<int>(slot.offset % kWidestAccess); }

kernel::Kernel copy_kernel(int64_t bytes, bool aligned) {
  const Scalar type = aligned && bytes % 4 == 0 ? Scalar::I32 : Scalar::I8;
  kernel::Kernel copy{.buffer_count = 2};
  const Expr position = copy.pool->fresh_var(bytes / bytes_of(type));
  copy.axes = {{position}};
  copy.stores = {{1, position, load(0, type, position.extent(), position), copy.pool->boolean(true)}};
  return copy;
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
      const std::string op = source.kind == StepKind::Routine ? "sort" : Binder::describe(source).name;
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
    const auto key = std::pair(fingerprint(kernel), misalignments);
    if (!jobs_.contains(key)) {
      kernel = import_kernel(kernel, std::make_shared<kernel::Pool>());
      const kernel::Work work = work_of(kernel);
      Compiled compiled = compile(source, [&](Job& job) { schedule(kernel, target_, job); });
      compiled.work = work;
      const double slowdown = slowdown_of(kernel);
      for (Job::Launch& launch : compiled.launches) launch.operations *= slowdown;
      jobs_.emplace(key, std::move(compiled));
    }
    return jobs_.at(key);
  }

  void add_launches(const Compiled& job, const plan::Step& source, std::vector<Address> buffers, Steps& steps) {
    for (const int64_t bytes : job.scratch_bytes) buffers.push_back(scratch_.take(bytes));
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

  void add_copy(const plan::Step& source, Steps& steps) {
    const bool is_aligned = source.slots[0].offset % 4 == 0 && source.slots[1].offset % 4 == 0;
    add_kernel(source, copy_kernel(source.bytes, is_aligned), steps);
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

  void add_sort(const plan::Step& source, Steps& steps) {
    const RoutineStep sort = binder_.routine_of(source);
    add_launches(compile(source, [&](Job& job) { schedule_sort(sort, target_, job); }), source, sort.buffers, steps);
  }

  // Some phases of a loop's rotation, and then what puts its carries back, all done `times` times.
  void add_repeat(const plan::Step& loop, std::span<const plan::Phase> phases, int64_t times, Steps& steps) {
    if (times == 0 || phases.empty()) return;
    std::vector<plan::Step> body;
    for (const plan::Phase& phase : phases) body.insert(body.end(), phase.trip.begin(), phase.trip.end());
    body.insert(body.end(), phases.back().leave.begin(), phases.back().leave.end());
    if (body.empty()) return;
    Step step = Binder::describe(loop);
    step.action = RepeatStep{times, translate(body)};
    steps.push_back(std::move(step));
  }

  // The host need not read a condition back: the loop is whole periods of its rotation, and then the trips that are
  // left.
  void add_counted_loop(const plan::Step& loop, Steps& steps) {
    const std::vector<plan::Phase> phases = phases_of(loop);
    const int64_t period = std::ssize(phases);
    add_repeat(loop, phases, *loop.trips / period, steps);
    add_repeat(loop, std::span(phases).first(*loop.trips % period), 1, steps);
  }

  Steps translate(const std::vector<plan::Step>& sources) {
    Steps steps;
    for (const plan::Step& source : sources) {
      if (!source.joins_wave) scratch_.rewind(0);
      if (source.kind == StepKind::Kernel) {
        add_kernel(source, *source.kernel, steps);
      } else if (source.kind == StepKind::Chain) {
        add_chain(source, steps);
      } else if (source.kind == StepKind::Copy) {
        add_copy(source, steps);
      } else if (source.kind == StepKind::Routine && Binder::describe(source).name == routine_name::kSort) {
        add_sort(source, steps);
      } else if (source.trips) {
        add_counted_loop(source, steps);
      } else {
        steps.push_back(binder_.bind(source, [this](const auto& body) { return translate(body); }));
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
  GpuFeatures needs_;
  std::map<std::pair<kernel::Fingerprint, std::vector<int>>, Compiled> jobs_;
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
