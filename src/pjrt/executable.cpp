#include "pjrt/executable.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <memory_resource>

#include "pjrt/buffer.h"
#include "pjrt/client.h"
#include "pjrt/table.h"
#include "runtime/serialize.h"
#include "support/error.h"

namespace canter::pjrt {
namespace {

using namespace std::string_view_literals;

// Like XLA's cost analysis, this counts a loop's body once.
int64_t total(const std::vector<Step>& steps, int64_t Step::* field) {
  int64_t sum = 0;
  for (const Step& step : steps) {
    sum += step.*field;
    for (const auto& body : step.bodies) sum += total(body, field);
  }
  return sum;
}

NamedValue cost(std::string_view name, int64_t value) {
  return {.name = list_of(name), .kind = NamedValue::Kind::Real, .real = static_cast<float>(value)};
}

int64_t total_bytes(const std::vector<TensorSpec>& specs) {
  size_t sum = 0;
  for (const TensorSpec& spec : specs) sum += buffer_bytes(spec);
  return static_cast<int64_t>(sum);
}

int64_t code_bytes(const Program& program) {
  int64_t sum = 0;
  for (const auto& code : program.code) sum += std::ssize(code->image);
  return sum;
}

void describe_memory(CompiledMemoryArgs& args) {
  const Program& program = args.object->compilation->program();
  int64_t aliased = 0;
  for (const int alias : program.result_aliases) {
    if (alias >= 0) aliased += static_cast<int64_t>(buffer_bytes(program.parameters[alias]));
  }
  args.device = {code_bytes(program), total_bytes(program.parameters), total_bytes(program.results), aliased,
                 static_cast<int64_t>(program.arena_bytes)};
  args.host = {};
  args.peak = args.total = args.device.arguments + args.device.results - aliased + args.device.temporaries;
}

void describe_kinds(TextsArgs& args, const ExecutableHandle::Ports& ports) {
  args.count = ports.memory_kinds.size();
  args.texts = ports.memory_kinds.data();
  args.sizes = ports.memory_kind_sizes.data();
}

// The host calls twice: for the size, and then with room for the code.
void describe_program(Query<ExecutableHandle, ProgramText*>& query) {
  const std::string_view source = query.object->compilation->signature().source;
  ProgramText& program = *query.answer;
  program.format = list_of("mlir"sv);
  if (program.code != nullptr) {
    if (program.size < source.size()) fail(ErrorKind::Invalid, "the program needs {} bytes of room", source.size());
    std::ranges::copy(source, program.code);
  }
  program.size = source.size();
}

void check_argument(size_t index, const TensorSpec& given, const TensorSpec& wanted) {
  if (given.dtype == wanted.dtype && given.shape == wanted.shape) return;
  fail(ErrorKind::Invalid, "argument {} is {}[{}], but the program takes {}[{}]", index, info(given.dtype).name,
       fmt::join(given.shape, ","), info(wanted.dtype).name, fmt::join(wanted.shape, ","));
}

void execute(ExecuteArgs& args) {
  const ExecutableHandle& handle = *args.object;
  const Program& program = handle.compilation->program();
  const Signature& signature = handle.compilation->signature();
  if (handle.deleted) fail(ErrorKind::Invalid, "{} has been deleted", program.name);
  if (args.device_count != 1 || args.argument_count != signature.parameters.size()) {
    fail(ErrorKind::Invalid, "{} takes {} arguments on one device, but was given {} on {}", program.name,
         signature.parameters.size(), args.argument_count, args.device_count);
  }
  const size_t result_count = signature.results.size();
  std::byte stack[2048];
  std::pmr::monotonic_buffer_resource lists(stack, sizeof stack);
  std::pmr::vector<Buffer::Storage> inputs(args.argument_count, &lists);
  std::pmr::vector<Buffer::Storage> outputs(result_count, &lists);
  std::pmr::vector<const void*> arguments(args.argument_count, &lists);
  std::pmr::vector<void*> results(result_count, &lists);

  for (size_t i = 0; i < args.argument_count; ++i) {
    const Buffer& buffer = *args.arguments[0][i];
    check_argument(i, buffer.spec(), *signature.parameters[i].spec);
    inputs[i] = buffer.storage();
    arguments[i] = inputs[i]->data();
  }
  // Everything that can be is allocated first, so that running out of memory costs the caller no donated buffer.
  const auto alias_of = [&](size_t i) { return i < program.result_aliases.size() ? program.result_aliases[i] : -1; };
  const auto allocate = [&](size_t i) { outputs[i] = std::make_shared<Allocation>(buffer_bytes(program.results[i])); };
  for (size_t i = 0; i < result_count; ++i) {
    if (alias_of(i) < 0) allocate(i);
  }
  for (const int index : program.donated) {
    if (args.options == nullptr || std::ranges::count(args.options->kept_arguments, index) == 0) {
      args.arguments[0][index]->delete_storage();
    }
  }
  for (size_t i = 0; i < result_count; ++i) {
    // Memory is overwritten only if nobody else holds it: no host view, no other argument and no other run.
    if (const int alias = alias_of(i); alias >= 0 && inputs[alias].use_count() == 1) outputs[i] = inputs[alias];
    if (!outputs[i]) allocate(i);
    results[i] = outputs[i]->data();
  }

  handle.compilation->executable().run(arguments, results);

  for (size_t i = 0; i < result_count; ++i) {
    const Port& port = signature.results[i];
    args.results[0][i] = new Buffer(port.spec, &handle.client->memories[port.memory], std::move(outputs[i]));
  }
  if (args.done != nullptr) args.done[0] = ready_event();
}

void add_descriptions(Table& table) {
  using Handle = ExecutableHandle;
  table.answer<Handle>(Slot::ExecutableName, [](Handle& it) { return list_of(it.compilation->program().name); });
  for (const Slot slot : {Slot::ExecutableNumReplicas, Slot::ExecutableNumPartitions}) {
    table.answer<Handle>(slot, [](Handle&) { return size_t{1}; });
  }
  table.answer<Handle>(Slot::ExecutableNumOutputs, [](Handle& it) { return it.results.types.size(); });
  table.answer<Handle>(Slot::ExecutableOutputElementTypes, [](Handle& it) { return list_of(it.results.types); });
  table.on(Slot::ExecutableOutputDimensions, [](ResultShapesArgs& args) {
    args.count = args.object->results.ranks.size();
    args.sizes = args.object->results.sizes.data();
    args.ranks = args.object->results.ranks.data();
  });
  table.on(Slot::ExecutableOutputMemoryKinds, [](TextsArgs& args) { describe_kinds(args, args.object->results); });
  table.on(Slot::ExecutableParameterMemoryKinds,
           [](TextsArgs& args) { describe_kinds(args, args.object->parameters); });
  table.answer<Handle>(Slot::ExecutableSizeOfGeneratedCodeInBytes,
                       [](Handle& it) { return code_bytes(it.compilation->program()); });
  table.answer<Handle>(Slot::ExecutableGetCostAnalysis,
                       [](Handle& it) { return CountedList<NamedValue>{it.costs.size(), it.costs.data()}; });
  table.on(Slot::ExecutableGetCompiledMemoryStats, [](CompiledMemoryArgs& args) { describe_memory(args); });
  table.on(Slot::ExecutableOptimizedProgram, [](Query<Handle, ProgramText*>& query) { describe_program(query); });
  for (const Slot slot : {Slot::ExecutableFingerprint, Slot::LoadedFingerprint}) {
    table.answer<Handle>(slot, [](Handle& it) { return list_of(it.compilation->fingerprint()); });
  }
  table.answer<Handle>(Slot::LoadedAddressableDevices, [](Handle& it) { return list_of(it.client->devices); });
  table.answer<Handle>(Slot::LoadedAddressableDeviceLogicalIds, [](Handle&) {
    static constexpr LogicalId kOnlyDevice = {0, 0};
    return List<LogicalId>{&kOnlyDevice, 1};
  });
  table.answer<Handle>(Slot::LoadedGetDeviceAssignment, [](Handle& it) {
    return hand_over(std::string(it.compilation->signature().device_assignment));
  });
}

}  // namespace

ExecutableHandle::Ports::Ports(const std::vector<Port>& ports) {
  for (const Port& port : ports) {
    types.push_back(dtype_to_abi(port.spec->dtype));
    sizes.insert(sizes.end(), port.spec->shape.begin(), port.spec->shape.end());
    ranks.push_back(port.spec->shape.size());
    layouts.push_back(row_major(ranks.back()));
    memory_kinds.push_back(kMemoryKinds[port.memory].data());
    memory_kind_sizes.push_back(kMemoryKinds[port.memory].size());
  }
}

ExecutableHandle::ExecutableHandle(Client* owner, std::shared_ptr<const Compilation> compiled)
    : client(owner),
      compilation(std::move(compiled)),
      parameters(compilation->signature().parameters),
      results(compilation->signature().results),
      costs{cost("flops", total(compilation->program().steps, &Step::flops)),
            cost("bytes accessed", total(compilation->program().steps, &Step::bytes))} {}

void add_executable_functions(Table& table) {
  using Handle = ExecutableHandle;
  table.on(Slot::ClientCompile, [](CompileArgs& args) {
    if (view(args.program->format) != "mlir") {
      fail(ErrorKind::Unsupported, "Canter compiles StableHLO ('mlir'), not '{}'", view(args.program->format));
    }
    args.executable =
        new Handle(args.object, Compilation::from_source({args.program->code, args.program->size}, view(args.options)));
  });
  table.on(Slot::ExecutableDeserializeAndLoad, [](Request<Client, Text, Handle*>& request) {
    request.answer = new Handle(request.object, Compilation::from_bytes(view(request.argument)));
  });
  table.answer<Handle>(Slot::ExecutableSerialize,
                       [](Handle& it) { return hand_over(serialize(it.compilation->program())); });
  table.answer<Handle>(Slot::LoadedGetExecutable, [](Handle& it) { return new Handle(it.client, it.compilation); });
  for (const Slot slot : {Slot::ExecutableDestroy, Slot::LoadedDestroy}) {
    table.on(slot, [](Call<Handle>& call) { delete call.object; });
  }
  table.on(Slot::LoadedDelete, [](Call<Handle>& call) { call.object->deleted = true; });
  table.answer<Handle>(Slot::LoadedIsDeleted, [](Handle& it) { return it.deleted.load(); });
  table.on(Slot::LoadedExecute, [](ExecuteArgs& args) { execute(args); });
  add_descriptions(table);
}

}  // namespace canter::pjrt
