#include "compiler/cpu/backend.h"

#include <algorithm>
#include <map>

#include "compiler/cpu/any_length.h"
#include "compiler/cpu/chain.h"
#include "compiler/cpu/code_batch.h"
#include "compiler/cpu/native_loop.h"
#include "compiler/cpu/pack_weights.h"
#include "compiler/cpu/quantised.h"
#include "compiler/cpu/schedule.h"
#include "compiler/kernel/index.h"
#include "compiler/loops/skip.h"
#include "compiler/plan/binder.h"

namespace canter::cpu {
namespace {

using StepKind = plan::Step::Kind;

constexpr double kWorthFullEffort = 30000;  // Operations in one run of the program.
constexpr double kAssumedTrips = 1000;      // Of any loop.
constexpr int64_t kTasksUnknown = 0;        // Until the code is compiled.

template <typename T>
uint32_t intern(std::vector<T>& items, const T& item) {
  const auto found = std::ranges::find(items, item);
  if (found != items.end()) return static_cast<uint32_t>(found - items.begin());
  items.push_back(item);
  return static_cast<uint32_t>(items.size()) - 1;
}

Procedure without_padding(Procedure procedure, const kernel::Kernel& kernel) {
  skip_padding(procedure, kernel.demand);
  return procedure;
}

// How each kernel is shared out among threads, a line for each.
std::string list_kernels(const Steps& steps) {
  std::string text;
  for_each_step(steps, [&](const Step& step) {
    if (const auto* call = std::get_if<KernelStep>(&step.action)) {
      text += fmt::format("{}{}: {} tasks, grain {}, {} operations\n", call->joins_wave ? "  and " : "", step.name,
                          call->tasks, call->grain, call->operations);
    }
  });
  return text;
}

class ProgramBuilder {
 public:
  ProgramBuilder(const plan::Plan& plan, const Target& target, Dump& dump, Program& program)
      : plan_(plan), target_(target), program_(program), batch_(target, dump), binder_(plan, program) {}

  void build() {
    for (const plan::Step& source : plan_.preparations) add_preparation(source);
    program_.steps = translate(plan_.steps, false);
    batch_.compile();
    for (size_t i = 0; i < batch_.size(); ++i) program_.code.push_back(batch_[i].code);
    for_each_step(program_.steps, [this](Step& step) { link(step); });
    for (Preparation& preparation : program_.preparations) link(preparation.step);
    program_.arena_bytes = plan_.arena_bytes + most_shared_bytes_;
  }

 private:
  // What is worked out once for all equal kernels.
  struct KernelFacts {
    kernel::Work work;
    std::optional<QuantisedSteps> quantised;
    kernel::Work preparing;  // Of its first step, if it has two.
  };

  const KernelFacts& facts_of(const kernel::Kernel& kernel, kernel::Fingerprint print) {
    const auto [entry, is_new] = facts_.try_emplace(print);
    KernelFacts& facts = entry->second;
    if (is_new) facts = {work_of(kernel), split_quantised_product(kernel, target_)};
    if (is_new && facts.quantised) facts.preparing = work_of(facts.quantised->prepare);
    return facts;
  }

  // Appends a step for `source`, and returns it. Its tasks are those of its code, unless the caller sets them.
  static Step& add_step(const plan::Step& source, size_t code, std::vector<Address> arguments, Steps& steps) {
    Step& step = steps.emplace_back(Binder::describe(source));
    step.action = KernelStep{static_cast<uint32_t>(code), std::move(arguments), kTasksUnknown};
    return step;
  }

  static std::string name_of(const plan::Step& source) { return std::string(info(source.node->op).name); }

  // The steps of a wave of the plan. Those in `first` are a wave of their own, before the rest.
  struct Wave {
    Steps first, rest;
    int64_t shared_bytes = 0;  // Between the two, past the plan's arena.
  };

  static void describe_work(const kernel::Work& work, Step& step) {
    step.flops = static_cast<int64_t>(work.flops);
    step.bytes = static_cast<int64_t>(work.bytes);
    std::get<KernelStep>(step.action).operations = static_cast<int64_t>(work.total());
  }

  void add_kernel(const plan::Step& source, bool in_loop, Wave& wave) {
    Steps& steps = wave.rest;
    const kernel::Kernel& kernel = *source.kernel;
    const kernel::Fingerprint print = fingerprint(kernel);
    const KernelFacts& facts = facts_of(kernel, print);
    const bool quick = facts.work.operations * (in_loop ? kAssumedTrips : 1) < kWorthFullEffort;
    const Effort effort = quick ? Effort::Quick : Effort::Full;
    const bool is_small = !in_loop && !is_worth_threads(facts.work.total());
    if (facts.quantised) {
      add_quantised(source, *facts.quantised, print, wave);
      describe_work(facts.preparing, wave.first.back());
    } else if (const auto general = is_small ? for_any_length(kernel, target_) : nullptr) {
      const size_t code = batch_.request(fingerprint(*general), effort, name_of(source),
                                         [general, this] { return schedule_any_length(*general, target_); });
      auto& call = std::get<KernelStep>(add_step(source, code, binder_.addresses_of(source), steps).action);
      call.tasks = call.grain = kernel.points();
    } else {
      const size_t code = batch_.request(print, effort, name_of(source),
                                         [&] { return without_padding(schedule(kernel, target_), kernel); });
      add_step(source, code, binder_.addresses_of(source), steps);
    }
    describe_work(facts.work, steps.back());
  }

  void add_quantised(const plan::Step& source, const QuantisedSteps& parts, kernel::Fingerprint print, Wave& wave) {
    std::vector<Address> arguments = binder_.addresses_of(source);
    arguments.push_back({Space::Arena, 0, static_cast<uint64_t>(plan_.arena_bytes + wave.shared_bytes)});
    wave.shared_bytes += kernel::round_up(parts.shared_bytes, 64);
    most_shared_bytes_ = std::max(most_shared_bytes_, wave.shared_bytes);
    const size_t prepare = batch_.request(fingerprint(parts.prepare), Effort::Full, "activations",
                                          [&] { return schedule(parts.prepare, target_); });
    add_step(source, prepare, arguments, wave.first);
    print.high += target_.int8_activations ? 2 : 1;
    const auto multiply = [&] { return without_padding(parts.multiply(), *source.kernel); };
    add_step(source, batch_.request(print, Effort::Full, name_of(source), multiply), arguments, wave.rest);
  }

  void add_preparation(const plan::Step& source) {
    const kernel::Kernel& kernel = *source.kernel;
    const Effort effort = work_of(kernel).operations < kWorthFullEffort * kAssumedTrips ? Effort::Quick : Effort::Full;
    const size_t code =
        batch_.request(fingerprint(kernel), effort, "prepare", [&] { return schedule(kernel, target_); });
    const int64_t bytes = plan_.storages[source.slots[kernel.stores[0].buffer].storage].bytes;
    Steps steps;
    add_step(source, code, binder_.addresses_of(source), steps);
    program_.preparations.push_back({std::move(steps[0]), static_cast<uint64_t>(bytes)});
  }

  void add_native_loop(const plan::Step& source, Steps& steps) {
    const auto loop = std::make_shared<const NativeLoop>(plan_, source);
    std::vector<Address> arguments;
    for (int storage : loop->arguments()) arguments.push_back(binder_.address_of({storage}));
    const size_t code = batch_.request(loop->fingerprint(), Effort::Full, name_of(source),
                                       [loop, this] { return loop->build(target_); });
    add_step(source, code, std::move(arguments), steps);
  }

  void add_chain(const plan::Step& source, Steps& steps) {
    const size_t code = batch_.request(chain_fingerprint(plan_, source), Effort::Full, "chain",
                                       [&] { return schedule_chain(plan_, source, target_); });
    Step& step = add_step(source, code, binder_.addresses_of(source), steps);
    for (const plan::Step& inner : source.bodies[0]) {
      const kernel::Work work = work_of(*inner.kernel);
      step.flops += static_cast<int64_t>(work.flops);
      std::get<KernelStep>(step.action).operations += static_cast<int64_t>(work.total());
    }
    for (const plan::Slot& slot : source.slots) step.bytes += plan_.storages[slot.storage].bytes;
  }

  static void append_wave(Wave wave, Steps& steps) {
    for (Steps* part : {&wave.first, &wave.rest}) {
      for (size_t i = 0; i < part->size(); ++i) {
        if (auto* call = std::get_if<KernelStep>(&(*part)[i].action)) call->joins_wave = i > 0;
        steps.push_back(std::move((*part)[i]));
      }
    }
  }

  Steps translate(const std::vector<plan::Step>& sources, bool in_loop) {
    Steps steps;
    Wave wave;
    for (const plan::Step& source : sources) {
      if (!source.joins_wave) append_wave(std::exchange(wave, {}), steps);
      const bool is_loop = source.kind == StepKind::While;
      if (source.kind == StepKind::Kernel) {
        add_kernel(source, in_loop, wave);
      } else if (source.kind == StepKind::Chain) {
        add_chain(source, wave.rest);
      } else if (is_loop && is_small_loop(source)) {
        add_native_loop(source, wave.rest);
      } else {
        wave.rest.push_back(
            binder_.bind(source, [&](const auto& body) { return translate(body, in_loop || is_loop); }));
      }
    }
    append_wave(std::move(wave), steps);
    return steps;
  }

  // Gives a kernel's step what only its compiled code could tell.
  void link(Step& step) {
    auto* call = std::get_if<KernelStep>(&step.action);
    if (call == nullptr) return;
    const CompiledProcedure& compiled = batch_[call->code];
    for (const Microkernel& microkernel : compiled.microkernels)
      call->arguments.push_back({Space::Code, static_cast<uint32_t>(batch_.request(microkernel))});
    if (compiled.polls) call->arguments.push_back({Space::Interrupt});
    for (const std::string& name : compiled.imports)
      call->arguments.push_back({Space::Import, intern(program_.imports, name)});
    if (call->tasks == kTasksUnknown) {
      call->tasks = compiled.tasks;
      call->grain = compiled.grain;
    }
    step.name = compiled.code->name;
    program_.scratch_bytes = std::max<uint64_t>(program_.scratch_bytes, compiled.scratch_bytes);
  }

  const plan::Plan& plan_;
  const Target& target_;
  Program& program_;
  CodeBatch batch_;
  Binder binder_;
  std::map<kernel::Fingerprint, KernelFacts> facts_;
  int64_t most_shared_bytes_ = 0;
};

}  // namespace

void build_program(const plan::Plan& plan, const Target& target, Dump& dump, Program& program) {
  program.target = describe_cpu_code(target);
  plan::Plan packed = plan;
  dump.stage("pack-weights", [&] { pack_weights(packed, target); }, {.print = [&] { return to_string(packed); }});
  ProgramBuilder(packed, target, dump, program).build();
  if (dump.enabled()) dump.write("kernels.txt", list_kernels(program.steps));
}

}  // namespace canter::cpu
