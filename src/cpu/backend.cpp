#include "cpu/backend.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "cpu/any_length.h"
#include "cpu/chain.h"
#include "cpu/code_batch.h"
#include "cpu/native_loop.h"
#include "cpu/schedule.h"

namespace canter::cpu {
namespace {

using StepKind = plan::Step::Kind;

constexpr double kWorthFullEffort = 30000;  // Operations in one run of the program.
constexpr double kAssumedTrips = 1000;      // Of any loop.

template <typename T>
uint32_t intern(std::vector<T>& items, const T& item) {
  const auto found = std::ranges::find(items, item);
  if (found != items.end()) return static_cast<uint32_t>(found - items.begin());
  items.push_back(item);
  return static_cast<uint32_t>(items.size()) - 1;
}

std::shared_ptr<const Bytes> bytes_of(const Literal& literal) {
  const auto size = static_cast<size_t>(literal.type().bytes());
  if (literal.bytes().size() == size) return literal.storage();
  auto bytes = std::make_shared<Bytes>(size);
  for (size_t at = 0; at < size; at += literal.bytes().size()) {
    std::memcpy(bytes->data() + at, literal.bytes().data(), literal.bytes().size());
  }
  return bytes;
}

class ProgramBuilder {
 public:
  ProgramBuilder(const plan::Plan& plan, const Target& target, Dump& dump, Program& program)
      : plan_(plan), target_(target), program_(program), batch_(target, dump) {}

  void build() {
    program_.steps = translate(plan_.steps, false);
    batch_.compile();
    for (size_t i = 0; i < batch_.size(); ++i) program_.code.push_back(batch_[i].code);
    link(program_.steps);
    program_.arena_bytes = plan_.arena_bytes;
  }

 private:
  Address address_of(const plan::Slot& slot) {
    const plan::Storage& storage = plan_.storages[slot.storage];
    const auto offset = static_cast<uint64_t>(slot.offset);
    switch (storage.kind) {
      case plan::Storage::Kind::Argument: return {Space::Argument, static_cast<uint32_t>(storage.index), offset};
      case plan::Storage::Kind::Result: return {Space::Result, static_cast<uint32_t>(storage.index), offset};
      case plan::Storage::Kind::Temporary: return {Space::Arena, 0, storage.offset + offset};
      default: break;
    }
    const auto [entry, is_new] = constants_.try_emplace(slot.storage, program_.constants.size());
    if (is_new) program_.constants.push_back(bytes_of(storage.constant));
    return {Space::Constant, entry->second, offset};
  }

  void request_kernel(const plan::Step& source, bool in_loop, Step& step) {
    const kernel::Kernel& kernel = *source.kernel;
    const kernel::Fingerprint print = fingerprint(kernel);
    auto [work, is_new] = work_.try_emplace(print);
    if (is_new) work->second = work_of(kernel);
    const bool quick = work->second.operations * (in_loop ? kAssumedTrips : 1) < kWorthFullEffort;
    step.flops = static_cast<int64_t>(work->second.flops);
    step.bytes = static_cast<int64_t>(work->second.bytes);
    const Effort effort = quick ? Effort::Quick : Effort::Full;
    const bool one_thread = grain_for(2, work->second.operations + work->second.bytes / 2) == 2;
    if (const auto general = one_thread && !in_loop ? for_any_length(kernel, target_) : nullptr) {
      step.tasks = step.grain = kernel.points();
      step.code = batch_.request(fingerprint(*general), effort, step.name,
                                 [general, this] { return schedule_any_length(*general, target_); });
    } else {
      step.code = batch_.request(print, effort, step.name, [&] { return schedule(kernel, target_); });
    }
  }

  void request_loop(const plan::Step& source, Step& step) {
    const auto loop = std::make_shared<const NativeLoop>(plan_, source);
    for (int storage : loop->arguments()) step.addresses.push_back(address_of({storage}));
    step.code =
        batch_.request(loop->fingerprint(), Effort::Full, step.name, [loop, this] { return loop->build(target_); });
  }

  void request_chain(const plan::Step& source, Step& step) {
    for (const plan::Step& inner : source.bodies[0]) {
      const kernel::Work work = work_of(*inner.kernel);
      step.flops += static_cast<int64_t>(work.flops);
    }
    for (const plan::Slot& slot : source.slots) step.bytes += plan_.storages[slot.storage].bytes;
    step.code = batch_.request(chain_fingerprint(plan_, source), Effort::Full, "chain",
                               [&] { return schedule_chain(plan_, source, target_); });
  }

  static void describe_routine(const Node& node, Step& step) {
    step.name = node.attributes.text("call_target_name");
    step.config = node.attributes.text("config");
    step.inputs = node.operands.size();
    for (const Value& operand : node.operands) step.specs.push_back({operand.dtype(), operand.shape()});
    for (const Type& type : node.types) step.specs.push_back({type.dtype, type.shape});
  }

  Step translate(const plan::Step& source, bool in_loop) {
    Step step{.name = "copy", .bytes = source.bytes};
    if (source.node != nullptr) {
      step.name = info(source.node->op).name;
      step.source = to_string(source.node->location);
    }
    if (source.kind == StepKind::While && is_small_loop(source)) {
      request_loop(source, step);
      return step;
    }
    for (const plan::Slot& slot : source.slots) step.addresses.push_back(address_of(slot));
    if (source.kind == StepKind::Chain) {
      request_chain(source, step);
      return step;
    }
    for (const auto& body : source.bodies)
      step.bodies.push_back(translate(body, in_loop || source.kind == StepKind::While));
    switch (source.kind) {
      case StepKind::Kernel: request_kernel(source, in_loop, step); break;
      case StepKind::Copy: step.kind = Step::Kind::Copy; break;
      case StepKind::Case: step.kind = Step::Kind::Case; break;
      case StepKind::While:
        step.kind = Step::Kind::While;
        step.addresses.resize(1);
        break;
      default: step.kind = Step::Kind::Routine; describe_routine(*source.node, step);
    }
    return step;
  }

  std::vector<Step> translate(const std::vector<plan::Step>& sources, bool in_loop) {
    std::vector<Step> steps;
    for (const plan::Step& source : sources) steps.push_back(translate(source, in_loop));
    return steps;
  }

  // Gives each kernel step what only its compiled code could tell.
  void link(std::vector<Step>& steps) {
    for (Step& step : steps) {
      for (std::vector<Step>& body : step.bodies) link(body);
      if (step.kind != Step::Kind::Kernel) continue;
      const CompiledProcedure& compiled = batch_[step.code];
      for (const Helper& helper : compiled.helpers)
        step.addresses.push_back({Space::Code, static_cast<uint32_t>(batch_.request(helper))});
      if (compiled.polls) step.addresses.push_back({Space::Interrupt});
      for (const std::string& name : compiled.imports)
        step.addresses.push_back({Space::Import, intern(program_.imports, name)});
      step.name = compiled.code->name;
      if (step.tasks == 1) std::tie(step.tasks, step.grain) = std::pair(compiled.tasks, compiled.grain);
      program_.scratch_bytes = std::max<uint64_t>(program_.scratch_bytes, compiled.scratch_bytes);
    }
  }

  const plan::Plan& plan_;
  const Target& target_;
  Program& program_;
  CodeBatch batch_;
  std::unordered_map<int, uint32_t> constants_;  // By storage.
  std::map<kernel::Fingerprint, kernel::Work> work_;
};

}  // namespace

void build_program(const plan::Plan& plan, const Target& target, Dump& dump, Program& program) {
  program.target = target.description();
  ProgramBuilder(plan, target, dump, program).build();
}

}  // namespace canter::cpu
