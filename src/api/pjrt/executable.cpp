#include "api/pjrt/executable.h"

#include <algorithm>
#include <cstring>

#include "abi/serialize.h"
#include "api/pjrt/buffer.h"
#include "api/pjrt/client.h"
#include "api/pjrt/table.h"
#include "compiler/graph/reader/bytecode/bytecode.h"
#include "support/error.h"

namespace canter::pjrt {
namespace {

using namespace std::string_view_literals;

// Like XLA's cost analysis, this counts a loop's body once.
int64_t total(const std::vector<Step>& steps, int64_t Step::* field) {
  int64_t sum = 0;
  for_each_step(steps, [&](const Step& step) { sum += step.*field; });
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

// The host calls twice: for the size, and then with room for the code.
void describe_program(Query<ExecutableHandle, ProgramText*>& query) {
  // Hosts convert the answer to HLO, which has none of Shardy's ops.
  if (query.object->devices.size() > 1)
    fail(ErrorKind::Unsupported, "a partitioned program has no text; see CANTER_DUMP");
  const std::string source = without_envelope(query.object->compilation->signature().source);
  ProgramText& program = *query.answer;
  program.format = list_of("mlir"sv);
  if (program.code != nullptr) {
    if (program.size < source.size()) fail(ErrorKind::Invalid, "the program needs {} bytes of room", source.size());
    std::ranges::copy(source, program.code);
  }
  program.size = source.size();
}

void add_descriptions(Table& table) {
  using Handle = ExecutableHandle;
  table.answer<Handle>(Slot::ExecutableName, [](Handle& it) { return list_of(it.compilation->program().name); });
  table.answer<Handle>(Slot::ExecutableNumReplicas,
                       [](Handle& it) { return it.compilation->signature().placement.grid.replicas; });
  table.answer<Handle>(Slot::ExecutableNumPartitions,
                       [](Handle& it) { return it.compilation->signature().placement.grid.partitions; });
  table.answer<Handle>(Slot::ExecutableNumOutputs, [](Handle& it) { return it.results.types.size(); });
  table.answer<Handle>(Slot::ExecutableOutputElementTypes, [](Handle& it) { return list_of(it.results.types); });
  table.on(Slot::ExecutableOutputDimensions, [](ResultShapesArgs& args) {
    args.count = args.object->results.ranks.size();
    args.sizes = args.object->results.sizes.data();
    args.ranks = args.object->results.ranks.data();
  });
  table.on(Slot::ExecutableOutputMemoryKinds,
           [](TextsArgs& args) { args.object->results.memory_kinds.describe(args); });
  table.on(Slot::ExecutableParameterMemoryKinds,
           [](TextsArgs& args) { args.object->parameters.memory_kinds.describe(args); });
  table.answer<Handle>(Slot::ExecutableSizeOfGeneratedCodeInBytes,
                       [](Handle& it) { return code_bytes(it.compilation->program()); });
  table.answer<Handle>(Slot::ExecutableGetCostAnalysis,
                       [](Handle& it) { return CountedList<NamedValue>{it.costs.size(), it.costs.data()}; });
  table.on(Slot::ExecutableGetCompiledMemoryStats, [](CompiledMemoryArgs& args) { describe_memory(args); });
  table.on(Slot::ExecutableOptimizedProgram, [](Query<Handle, ProgramText*>& query) { describe_program(query); });
  for (const Slot slot : {Slot::ExecutableFingerprint, Slot::LoadedFingerprint}) {
    table.answer<Handle>(slot, [](Handle& it) { return list_of(it.compilation->fingerprint()); });
  }
  table.answer<Handle>(Slot::LoadedAddressableDevices, [](Handle& it) { return list_of(it.addressable); });
  table.answer<Handle>(Slot::LoadedAddressableDeviceLogicalIds, [](Handle& it) { return list_of(it.logical_ids); });
  table.answer<Handle>(Slot::LoadedGetDeviceAssignment, [](Handle& it) {
    return hand_over(std::string(it.compilation->signature().placement.assignment));
  });
}

}  // namespace

void Texts::add(std::string_view text) {
  starts.push_back(text.data());
  sizes.push_back(text.size());
}

void Texts::describe(TextsArgs& args) const {
  args.count = starts.size();
  args.texts = starts.data();
  args.sizes = sizes.data();
}

ExecutableHandle::Ports::Ports(const std::vector<Port>& ports) {
  for (const Port& port : ports) {
    types.push_back(dtype_to_abi(port.spec->dtype));
    sizes.insert(sizes.end(), port.spec->shape.begin(), port.spec->shape.end());
    ranks.push_back(port.spec->shape.size());
    layouts.push_back(row_major(ranks.back()));
    memory_kinds.add(kMemoryKinds[port.memory]);
    if (!port.sharding.empty()) shardings.add(port.sharding);
  }
}

ExecutableHandle::ExecutableHandle(Client* owner, std::shared_ptr<const Compilation> compiled)
    : client(owner),
      compilation(std::move(compiled)),
      parameters(compilation->signature().parameters),
      results(compilation->signature().results),
      costs{cost("flops", total(compilation->program().steps, &Step::flops)),
            cost("bytes accessed", total(compilation->program().steps, &Step::bytes))} {
  const Placement& placement = compilation->signature().placement;
  const auto partitions = static_cast<int>(placement.grid.partitions);
  for (const int64_t id : assigned_devices(placement)) {
    const auto number = static_cast<int>(devices.size());
    Device* device = &client->find_device(id);
    if (std::ranges::count(devices, device) > 0)
      fail(ErrorKind::Invalid, "the program is assigned device {} twice", id);
    devices.push_back(device);
    if (!device->is_addressable()) continue;
    addressable.push_back(device);
    logical_ids.push_back({number / partitions, number % partitions});
  }
}

void add_executable_functions(Table& table) {
  using Handle = ExecutableHandle;
  table.on(Slot::ClientCompile, [](CompileArgs& args) {
    if (view(args.program->format) != "mlir") {
      fail(ErrorKind::Unsupported, "Canter compiles StableHLO ('mlir'), not '{}'", view(args.program->format));
    }
    args.executable = new Handle(args.object, Compilation::from_source({args.program->code, args.program->size},
                                                                       view(args.options), *args.object));
  });
  table.on(Slot::ExecutableDeserializeAndLoad, [](Request<Client, Text, Handle*>& request) {
    request.answer = new Handle(request.object, Compilation::from_bytes(view(request.argument), *request.object));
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
