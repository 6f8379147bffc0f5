#include "abi/schema.h"

#include <algorithm>
#include <cstring>

#include "abi/shader.h"
#include "support/error.h"

namespace canter::schema {
namespace {

using Kind = Step::Kind;

constexpr std::pair<Space, canter::Space> kSpaces[] = {
    {Space::Argument, canter::Space::Argument},   {Space::Result, canter::Space::Result},
    {Space::Arena, canter::Space::Arena},         {Space::Constant, canter::Space::Constant},
    {Space::Code, canter::Space::Code},           {Space::Import, canter::Space::Import},
    {Space::Interrupt, canter::Space::Interrupt}, {Space::Prepared, canter::Space::Prepared},
};

// The config of a GPU's kernel: whether it needs a barrier, and its two parameters.
using LaunchWords = std::array<uint32_t, 3>;

std::vector<Address> store(const std::vector<canter::Address>& addresses) {
  std::vector<Address> stored;
  for (const auto& [space, index, offset] : addresses) {
    const auto* row = std::ranges::find(kSpaces, space, [](const auto& pair) { return pair.second; });
    stored.push_back({row->first, index, offset});
  }
  return stored;
}

std::vector<canter::Address> load(const std::vector<Address>& stored) {
  std::vector<canter::Address> addresses;
  for (const auto& [space, index, offset] : stored) {
    const auto* row = std::ranges::find(kSpaces, space, [](const auto& pair) { return pair.first; });
    if (row == std::end(kSpaces)) fail(ErrorKind::Invalid, "a step has a bad address");
    addresses.push_back({row->second, index, offset});
  }
  return addresses;
}

Body store_body(const Steps& steps);

Step store_action(const KernelStep& kernel) {
  return {.kind = Kind::Kernel,
          .addresses = store(kernel.arguments),
          .code = kernel.code,
          .tasks = kernel.tasks,
          .grain = kernel.grain,
          .operations = kernel.operations,
          .joins_wave = kernel.joins_wave};
}

Step store_action(const DispatchStep& dispatch) {
  const LaunchWords words = {dispatch.needs_barrier ? 1U : 0U, dispatch.parameters[0], dispatch.parameters[1]};
  return {.kind = Kind::Kernel,
          .addresses = store(dispatch.buffers),
          .code = dispatch.code,
          .tasks = dispatch.workgroups,
          .grain = dispatch.most_at_once,
          .config = std::string(reinterpret_cast<const char*>(words.data()), sizeof words),
          .operations = dispatch.operations};
}

Step store_action(const CopyStep& copy) {
  return {.kind = Kind::Copy, .addresses = store({copy.from, copy.to}), .bytes = copy.bytes};
}

Step store_action(const RoutineStep& routine) {
  return {.kind = Kind::Routine,
          .addresses = store(routine.buffers),
          .config = routine.config,
          .inputs = routine.inputs,
          .specs = routine.specs,
          .name = routine.name};
}

Step store_action(const WhileStep& loop) {
  Step stored = {.kind = Kind::While, .addresses = store({loop.condition})};
  stored.bodies.push_back(store_body(loop.test));
  stored.bodies.push_back(store_body(loop.body));
  return stored;
}

Step store_action(const RepeatStep& loop) {
  Step stored = {.kind = Kind::Repeat, .tasks = loop.trips};
  stored.bodies.push_back(store_body(loop.body));
  return stored;
}

Step store_action(const CaseStep& choice) {
  Step stored = {.kind = Kind::Case, .addresses = store({choice.index}), .bytes = choice.index_bytes == 1 ? 1 : 0};
  for (const Steps& branch : choice.branches) stored.bodies.push_back(store_body(branch));
  return stored;
}

Body store_body(const Steps& steps) {
  Body body;
  for (const canter::Step& step : steps) {
    Step& stored = body.steps.emplace_back(std::visit([](const auto& it) { return store_action(it); }, step.action));
    if (stored.kind != Kind::Routine) stored.name = step.name;
    if (stored.kind == Kind::Kernel) stored.bytes = step.bytes;
    stored.source = step.source;
    stored.flops = step.flops;
  }
  return body;
}

Steps load_steps(const std::vector<Step>& stored, const Code& code);

decltype(canter::Step::action) load_action(const Step& step, const Code& code) {
  std::vector<canter::Address> addresses = load(step.addresses);
  std::vector<Steps> bodies;
  for (const Body& body : step.bodies) bodies.push_back(load_steps(body.steps, code));
  switch (step.kind) {
    case Kind::Copy: return CopyStep{addresses[0], addresses[1], step.bytes};
    case Kind::Routine: return RoutineStep{step.name, step.config, std::move(addresses), step.specs, step.inputs};
    case Kind::While: return WhileStep{addresses[0], std::move(bodies[0]), std::move(bodies[1])};
    case Kind::Case: return CaseStep{addresses[0], step.bytes == 1 ? 1 : 4, std::move(bodies)};
    case Kind::Repeat: return RepeatStep{step.tasks, std::move(bodies[0])};
    case Kind::Kernel: break;
  }
  if (!is_gpu_target(code.target))
    return KernelStep{step.code, std::move(addresses), step.tasks, step.grain, step.joins_wave, step.operations};
  LaunchWords words{};
  std::memcpy(words.data(), step.config.data(), sizeof words);
  return DispatchStep{step.code,     std::move(addresses), step.tasks,     step.grain,
                      words[0] != 0, {words[1], words[2]}, step.operations};
}

Steps load_steps(const std::vector<Step>& stored, const Code& code) {
  Steps steps;
  for (const Step& step : stored) {
    if (!is_well_formed(step, code)) fail(ErrorKind::Invalid, "a step is malformed");
    steps.push_back({load_action(step, code), step.name, step.source, step.flops, step.bytes});
  }
  return steps;
}

canter::Preparation load_preparation(const Code& code, size_t number) {
  const Preparation& stored = code.preparations[number];
  const auto may_name = [&](const Address& address) {
    if (address.space == Space::Prepared) return address.index <= number;
    return address.space != Space::Result && address.space != Space::Arena && address.space != Space::Interrupt;
  };
  if (stored.step.kind != Kind::Kernel || is_gpu_target(code.target) ||
      !std::ranges::all_of(stored.step.addresses, may_name)) {
    fail(ErrorKind::Invalid, "a preparation is malformed");
  }
  return {load_steps({stored.step}, code)[0], stored.bytes};
}

}  // namespace

bool is_well_formed(const Step& step, const Code& code) {
  const bool on_gpu = is_gpu_target(code.target);
  switch (step.kind) {
    case Kind::Kernel:
      if (on_gpu && (step.grain == 0 || step.config.size() != sizeof(LaunchWords))) return false;
      return step.code < code.pieces.size() && step.grain >= 0;
    case Kind::Copy: return !on_gpu && step.addresses.size() == 2 && step.bytes >= 0;
    case Kind::Routine: return step.specs.size() == step.addresses.size() && step.inputs <= step.specs.size();
    case Kind::While: return step.bodies.size() == 2 && !step.addresses.empty();
    case Kind::Repeat: return on_gpu && step.bodies.size() == 1;
    case Kind::Case: return !step.bodies.empty() && !step.addresses.empty();
  }
  return false;
}

Code from_program(const Program& program) {
  Code code = {.imports = program.imports,
               .steps = store_body(program.steps).steps,
               .arena_bytes = program.arena_bytes,
               .scratch_bytes = program.scratch_bytes,
               .target = program.target,
               .arena_cuts = program.arena_cuts};
  for (const auto& [step, bytes] : program.preparations)
    code.preparations.push_back({store_body({step}).steps[0], bytes});
  for (const auto& piece : program.code)
    code.pieces.push_back({piece->name, piece->image, piece->entry, piece->alignment});
  return code;
}

Program to_program(Code code) {
  const std::vector<uint64_t>& cuts = code.arena_cuts;
  if (!std::ranges::is_sorted(cuts) || (!cuts.empty() && cuts.back() > code.arena_bytes))
    fail(ErrorKind::Invalid, "the temporaries are cut at bad offsets");
  Program program = {.target = code.target,
                     .imports = code.imports,
                     .steps = load_steps(code.steps, code),
                     .arena_bytes = code.arena_bytes,
                     .arena_cuts = code.arena_cuts,
                     .scratch_bytes = code.scratch_bytes};
  for (size_t i = 0; i < code.preparations.size(); ++i) program.preparations.push_back(load_preparation(code, i));
  for (auto& [name, image, entry, alignment] : code.pieces) {
    canter::MachineCode piece = {std::move(name), std::move(image), entry, alignment};
    program.code.push_back(std::make_shared<const canter::MachineCode>(std::move(piece)));
  }
  return program;
}

}  // namespace canter::schema
