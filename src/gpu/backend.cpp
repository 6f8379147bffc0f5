#include "gpu/backend.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "gpu/emit.h"
#include "gpu/schedule.h"
#include "kernel/index.h"
#include "plan/rotation.h"
#include "program/binder.h"
#include "support/routines.h"

namespace canter::gpu {
namespace {

using StepKind = plan::Step::Kind;

constexpr int64_t kMostGroups = 65535;  // What Vulkan promises for one dispatch.

// The memory that the steps since the last barrier touch.
class Hazards {
 public:
  struct Access {
    Address start;
    int64_t bytes;
    bool writes;
  };

  // Returns whether a step that makes these accesses must wait for the earlier ones.
  bool add(const std::vector<Access>& accesses) {
    const bool waits = std::ranges::any_of(accesses,
                                           [&](const Access& access) {
                                             return std::ranges::any_of(
                                                 open_, [&](const Access& other) { return conflict(access, other); });
                                           }) ||
                       open_.size() > 1024;
    if (waits) open_.clear();
    open_.insert(open_.end(), accesses.begin(), accesses.end());
    return waits;
  }

 private:
  static bool conflict(const Access& a, const Access& b) {
    return (a.writes || b.writes) && a.start.space == b.start.space && a.start.index == b.start.index &&
           a.start.offset < b.start.offset + b.bytes && b.start.offset < a.start.offset + a.bytes;
  }

  std::vector<Access> open_;
};

kernel::Kernel copy_kernel(int64_t bytes, bool aligned) {
  const Scalar type = aligned && bytes % 4 == 0 ? Scalar::I32 : Scalar::I8;
  kernel::Kernel copy{.buffer_count = 2};
  const Expr position = copy.pool->fresh_var(bytes / bytes_of(type));
  copy.axes = {{position}};
  copy.stores = {{1, position, load(0, type, position.extent(), position), copy.pool->boolean(true)}};
  return copy;
}

std::function<bool(int)> written_by(const kernel::Kernel& kernel) {
  return [&kernel](int buffer) { return std::ranges::count(kernel.stores, buffer, &kernel::Store::buffer) > 0; };
}

class ProgramBuilder {
 public:
  ProgramBuilder(const plan::Plan& plan, const GpuFeatures& features, Dump& dump, Program& program)
      : plan_(plan), features_(features), dump_(dump), program_(program), binder_(plan, program) {}

  void build() {
    program_.arena_bytes = plan_.arena_bytes;
    program_.steps = translate(plan_.steps);
    program_.target = to_string(needs_);
  }

 private:
  // A job whose shaders have become the program's code.
  struct Compiled {
    std::vector<int64_t> scratch_bytes;
    std::vector<Job::Launch> launches;
    kernel::Work work;
  };

  size_t add_code(const plan::Step& source, const std::string& name, Spirv spirv) {
    if (const std::string missing = first_missing(to_string(spirv.needs), features_); !missing.empty()) {
      const std::string message =
          fmt::format("it needs {}, which this Vulkan device does not offer; use the CPU device for it", missing);
      if (source.node != nullptr) fail_at(*source.node, ErrorKind::Unsupported, message);
      fail(ErrorKind::Unsupported, "a copy cannot run: {}", message);
    }
    needs_.add(spirv.needs);
    const std::string_view bytes(reinterpret_cast<const char*>(spirv.image.data()), spirv.image.size());
    const auto [entry, is_new] = code_.try_emplace(std::string(bytes), program_.code.size());
    if (is_new) {
      const std::string unique = fmt::format("{}_{:06x}", name, std::hash<std::string_view>()(bytes) & 0xFFFFFFU);
      dump_.write(unique + ".spv", bytes);
      program_.code.push_back(std::make_shared<MachineCode>(MachineCode{unique, std::move(spirv.image), 0, 4}));
    }
    return entry->second;
  }

  Compiled compile(const plan::Step& source, const Step& step, const std::function<void(Job&)>& fill) {
    Job job{.buffer_count = static_cast<int>(step.addresses.size())};
    fill(job);
    std::map<size_t, size_t> numbers;
    for (Job::Launch& launch : job.launches) {
      const auto [entry, is_new] = numbers.try_emplace(launch.shader);
      if (is_new) {
        std::vector<int> skews;
        for (const int buffer : launch.buffers)
          skews.push_back(buffer < job.buffer_count ? static_cast<int>(step.addresses[buffer].offset % 4) : 0);
        entry->second =
            add_code(source, step.name, emit_spirv(job.shaders[launch.shader], features_, std::move(skews)));
      }
      launch.shader = entry->second;
    }
    return {std::move(job.scratch_bytes), std::move(job.launches)};
  }

  const Compiled& compile_kernel(const plan::Step& source, const Step& step, kernel::Kernel kernel) {
    if (source.node != nullptr && source.node->op == Op::Scatter && source.node->attributes.flag("unique_indices")) {
      for (kernel::Axis& axis : kernel.axes) axis.order = kernel::Axis::Order::Parallel;
    }
    std::string skews;
    for (const Address& address : step.addresses) skews += static_cast<char>(address.offset % 4);
    const auto key = std::pair(fingerprint(kernel), skews);
    if (!jobs_.contains(key)) {
      kernel = import_kernel(kernel, std::make_shared<kernel::Pool>());
      const kernel::Work work = work_of(kernel);
      jobs_.emplace(key, compile(source, step, [&](Job& job) { schedule(kernel, features_, job); }))
          .first->second.work = work;
    }
    return jobs_.at(key);
  }

  // `written` says which of the step's buffers the job writes. Its scratch lies past the plan's arena.
  void launch(const Compiled& job, const plan::Step& source, Step step, const std::function<bool(int)>& written,
              Hazards& hazards, std::vector<Step>& steps) {
    std::vector<Hazards::Access> accesses;
    for (int i = 0; i < std::ssize(source.slots); ++i)
      accesses.push_back(
          {step.addresses[i], plan_.storages[source.slots[i].storage].bytes - source.slots[i].offset, written(i)});
    std::vector<Address> buffers = std::move(step.addresses);
    uint64_t end = scratch_start_;
    for (const int64_t bytes : job.scratch_bytes) {
      buffers.push_back({Space::Arena, 0, std::exchange(end, end + kernel::round_up(bytes, 64))});
      accesses.push_back({buffers.back(), bytes, true});
    }
    program_.arena_bytes = std::max(program_.arena_bytes, end);

    const bool waits = hazards.add(accesses);
    for (const Job::Launch& each : job.launches) {
      const LaunchConfig config{waits || &each != job.launches.data() ? 1U : 0U, each.parameters};
      Step& added = steps.emplace_back(step);
      added.kind = Step::Kind::Kernel;
      added.addresses.clear();
      for (const int buffer : each.buffers) added.addresses.push_back(buffers[buffer]);
      added.code = each.shader;
      added.name = program_.code[each.shader]->name;
      added.tasks = each.groups;
      const double affordable =
          static_cast<double>(each.groups) * kMostOperationsAtOnce / std::max(each.operations, 1.0);
      added.grain = static_cast<int64_t>(std::clamp<double>(affordable, 1, kMostGroups));
      added.config.assign(reinterpret_cast<const char*>(&config), sizeof config);
      added.flops = static_cast<int64_t>(job.work.flops) / std::ssize(job.launches);
      added.bytes = static_cast<int64_t>(job.work.bytes) / std::ssize(job.launches);
    }
  }

  void add_kernel(const plan::Step& source, const Step& step, const kernel::Kernel& kernel, Hazards& hazards,
                  std::vector<Step>& steps) {
    launch(compile_kernel(source, step, kernel), source, step, written_by(kernel), hazards, steps);
  }

  // The tiles go one after the other, so the arrays that only the chain sees take the room of one.
  void add_chain(const plan::Step& chain, Hazards& hazards, std::vector<Step>& steps) {
    std::map<int, uint64_t> places;
    for (const plan::Step& inner : chain.bodies[0]) {
      for (const plan::Slot& slot : inner.slots) {
        const plan::Storage& storage = plan_.storages[slot.storage];
        if (storage.kind == plan::Storage::Kind::Tile && places.try_emplace(slot.storage, scratch_start_).second)
          scratch_start_ += kernel::round_up(storage.bytes, 64);
      }
    }
    const int64_t tiles = chain.bodies[0][0].kernel->tile.extent();
    for (uint32_t tile = 0; tile < tiles; ++tile) {
      for (const plan::Step& inner : chain.bodies[0]) {
        Step step = binder_.start_step({.node = inner.node});
        for (const plan::Slot& slot : inner.slots)
          step.addresses.push_back(places.contains(slot.storage) ? Address{Space::Arena, 0, places[slot.storage]}
                                                                 : binder_.address_of(slot));
        Compiled job = compile_kernel(inner, step, *inner.kernel);
        for (Job::Launch& each : job.launches) each.parameters[1] = tile;
        job.work.flops /= static_cast<double>(tiles);
        job.work.bytes /= static_cast<double>(tiles);
        launch(job, inner, step, written_by(*inner.kernel), hazards, steps);
      }
    }
    scratch_start_ = plan_.arena_bytes;
  }

  void add_sort(const plan::Step& source, const Step& step, Hazards& hazards, std::vector<Step>& steps) {
    Step plain{.addresses = step.addresses, .name = "sort", .source = step.source};
    const Compiled job = compile(source, plain, [&](Job& filled) { schedule_sort(step, features_, filled); });
    launch(
        job, source, std::move(plain), [&](int buffer) { return buffer >= static_cast<int>(step.inputs); }, hazards,
        steps);
  }

  // Whole periods of the loop's rotation, and then the trips that are left.
  void add_counted_loop(const plan::Step& loop, const Step& step, std::vector<Step>& steps) {
    const std::vector<plan::Phase> phases = phases_of(loop);
    const auto repeat = [&](int64_t times, int64_t trips) {
      if (times == 0 || trips == 0) return;
      std::vector<plan::Step> body;
      for (int64_t i = 0; i < trips; ++i) body.insert(body.end(), phases[i].trip.begin(), phases[i].trip.end());
      body.insert(body.end(), phases[trips - 1].leave.begin(), phases[trips - 1].leave.end());
      if (body.empty()) return;
      steps.push_back({.kind = Step::Kind::Repeat,
                       .bodies = {translate(body)},
                       .tasks = times,
                       .name = step.name,
                       .source = step.source});
    };
    const int64_t trips = loop.node->attributes.integer("trips");
    const int64_t period = std::ssize(phases);
    repeat(trips / period, period);
    repeat(1, trips % period);
  }

  // Whatever follows a loop, a branch or a routine starts with a barrier of the runtime's.
  std::vector<Step> translate(const std::vector<plan::Step>& sources) {
    std::vector<Step> steps;
    Hazards hazards;
    for (const plan::Step& source : sources) {
      Step step = binder_.start_step(source);
      if (source.kind == StepKind::Kernel) {
        add_kernel(source, step, *source.kernel, hazards, steps);
      } else if (source.kind == StepKind::Chain) {
        add_chain(source, hazards, steps);
      } else if (source.kind == StepKind::Copy) {
        const bool aligned = (step.addresses[0].offset | step.addresses[1].offset) % 4 == 0;
        if (source.bytes > 0) add_kernel(source, step, copy_kernel(source.bytes, aligned), hazards, steps);
      } else if (source.kind == StepKind::Routine && step.name == routine_name::kSort) {
        add_sort(source, step, hazards, steps);
      } else if (source.kind == StepKind::While && source.node->attributes.find("trips") != nullptr) {
        add_counted_loop(source, step, steps);
      } else {
        for (const auto& body : source.bodies) step.bodies.push_back(translate(body));
        steps.push_back(std::move(step));
      }
    }
    return steps;
  }

  const plan::Plan& plan_;
  const GpuFeatures& features_;
  Dump& dump_;
  Program& program_;
  Binder binder_;
  uint64_t scratch_start_ = plan_.arena_bytes;
  GpuFeatures needs_;
  std::map<std::pair<kernel::Fingerprint, std::string>, Compiled> jobs_;
  std::map<std::string, size_t> code_;
};

}  // namespace

void build_program(const plan::Plan& plan, const GpuFeatures& features, Dump& dump, Program& program) {
  dump.stage("generate-code", [&] { ProgramBuilder(plan, features, dump, program).build(); });
}

}  // namespace canter::gpu
