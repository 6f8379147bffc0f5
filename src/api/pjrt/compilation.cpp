#include "api/pjrt/compilation.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "abi/device_routines.h"
#include "abi/serialize.h"
#include "api/probe/probe.h"
#include "api/probe/stopwatch.h"
#include "compiler/driver/compile.h"
#include "compiler/graph/reader/reader.h"
#include "compiler/graph/spmd/partition.h"
#include "runtime/routines/registry.h"
#include "support/reproducer.h"

namespace canter::pjrt {
namespace {

// The protobuf fields of our annex, and of a port in it.
enum AnnexField : uint8_t { kIdentity = 1, kParameter, kResult, kSource, kAssignment, kReplicas, kPartitions };
enum PortField : uint8_t { kDType = 1, kSize, kMemory, kSharding };

std::string_view next_view(protozero::pbf_reader& reader) {
  const protozero::data_view bytes = reader.get_view();
  return {bytes.data(), bytes.size()};
}

void write_port(protozero::pbf_writer& annex, AnnexField field, const Type& type, const Attributes& attributes,
                const std::string& sharding) {
  if (type.tuple) {
    for (const Type& member : *type.tuple) write_port(annex, field, member, attributes, sharding);
    return;
  }
  if (!type.is_static()) {
    fail(ErrorKind::Unsupported, "main has the dynamic type {}; refine its shapes before compiling", to_string(type));
  }
  const TensorSpec spec =
      type.dtype == DType::Token ? TensorSpec{DType::Bool, {0}} : TensorSpec{type.dtype, type.shape};
  protozero::pbf_writer port(annex, field);
  port.add_int32(kDType, static_cast<int>(spec.dtype));
  for (const int64_t size : spec.shape) port.add_int64(kSize, size);
  port.add_bytes(kSharding, sharding);
  if (attributes.find("mhlo.memory_kind") == nullptr) return;
  const std::string& kind = attributes.text("mhlo.memory_kind");
  const auto* found = std::ranges::find(kMemoryKinds, kind);
  if (found == kMemoryKinds.end()) fail(ErrorKind::Unsupported, "Canter has no memory of the kind '{}'", kind);
  port.add_int32(kMemory, static_cast<int>(found - kMemoryKinds.begin()));
}

Port read_port(protozero::pbf_reader reader) {
  TensorSpec spec;
  int memory = 0;
  std::string_view sharding;
  while (reader.next()) {
    if (reader.tag() == kSharding) {
      sharding = next_view(reader);
      continue;
    }
    const int64_t value = reader.get_int64();
    if (reader.tag() == kDType) spec.dtype = static_cast<DType>(value);
    if (reader.tag() == kSize) spec.shape.push_back(value);
    if (reader.tag() == kMemory) memory = static_cast<int>(value);
  }
  return {std::make_shared<const TensorSpec>(std::move(spec)), memory, sharding};
}

std::string make_annex(const Function& main, const spmd::Edges& edges, std::string_view source,
                       const Placement& placement, const CompileOptions& options) {
  std::string bytes;
  protozero::pbf_writer annex(bytes);
  annex.add_string(kIdentity, compiler_identity(options));
  const auto write_ports = [&](AnnexField field, const Values& values, const std::vector<Attributes>& attributes,
                               const std::vector<spmd::Sharding>& shardings) {
    const int64_t partitions = placement.grid.partitions;
    for (size_t i = 0; i < values.size(); ++i) {
      write_port(annex, field, values[i].type(), attributes[i],
                 partitions > 1 ? describe_sharding(shardings[i], partitions) : "");
    }
  };
  write_ports(kParameter, main.body.parameters, main.parameter_attributes, edges.parameters);
  write_ports(kResult, main.body.results, main.result_attributes, edges.results);
  annex.add_int64(kReplicas, placement.grid.replicas);
  annex.add_int64(kPartitions, placement.grid.partitions);
  annex.add_bytes(kAssignment, placement.assignment.data(), placement.assignment.size());
  if (source.size() < INT32_MAX) annex.add_bytes(kSource, source.data(), source.size());
  return bytes;
}

Signature read_annex(const std::string& bytes) {
  Signature signature;
  for (protozero::pbf_reader annex(bytes); annex.next();) {
    switch (annex.tag()) {
      case kParameter: signature.parameters.push_back(read_port(annex.get_message())); break;
      case kResult: signature.results.push_back(read_port(annex.get_message())); break;
      case kSource: signature.source = next_view(annex); break;
      case kAssignment: signature.placement.assignment = next_view(annex); break;
      case kReplicas: signature.placement.grid.replicas = annex.get_int64(); break;
      case kPartitions: signature.placement.grid.partitions = annex.get_int64(); break;
      default: annex.skip();
    }
  }
  return signature;
}

// XLA's own client has no way to fill or drain these across the C API.
void refuse_feeds(const Module& module) {
  for (const Function& function : module.functions) {
    walk(function.body, [](const Node& node) {
      if (node.op != Op::Infeed && node.op != Op::Outfeed && !node.attributes.flag("is_host_transfer")) return;
      fail_at(node, ErrorKind::Unsupported,
              "Canter's plugin has no transfers with the host; use arguments and results");
    });
  }
}

Program compile_source(std::string_view source, const Placement& placement, const CompileOptions& options) {
  Module module = read_module(source, "<program>");
  if (module.find_function("main") == nullptr) fail(ErrorKind::Invalid, "the program has no function 'main'");
  refuse_feeds(module);
  const spmd::Edges edges =
      placement.grid.devices() > 1 ? spmd::partition(module, "main", placement.grid) : spmd::Edges();
  std::string annex = make_annex(*module.find_function("main"), edges, source, placement, options);
  Program program = compile(std::move(module), options);
  program.annex = std::move(annex);
  return program;
}

bool has_exchange(const Steps& steps) {
  bool found = false;
  for_each_step(steps, [&](const Step& step) {
    const auto* routine = std::get_if<RoutineStep>(&step.action);
    found |= routine != nullptr && routine_name::is_exchange(routine->name);
  });
  return found;
}

// The assigned devices of this process. If there is none, its first.
std::vector<Device*> local_devices(const Placement& placement, const Client& client) {
  std::vector<Device*> devices;
  for (const int64_t id : assigned_devices(placement)) {
    if (Device& device = client.find_device(id); device.is_addressable()) devices.push_back(&device);
  }
  if (devices.empty()) devices.push_back(client.addressable[0]);
  return devices;
}

// All of the host's CPU devices share one executable.
std::vector<std::unique_ptr<runtime::Executable>> load(Program program, const Client& client) {
  const std::vector<Device*> devices = local_devices(read_annex(program.annex).placement, client);
  runtime::Device& first = devices[0]->open();
  std::vector<std::unique_ptr<runtime::Executable>> executables;
  executables.push_back(first.load(std::move(program), prepare_routine, {}));
  for (Device* device : devices) {
    if (&device->open() != &first)
      executables.push_back(device->open().load(executables[0]->program(), prepare_routine, {}));
  }
  return executables;
}

// One program serves all of `devices`, so it uses only what every one of them offers.
CompileOptions options_for(const std::vector<Device*>& devices) {
  CompileOptions options = options_from_environment();
  options.threads = std::max(options.threads / static_cast<int>(devices.size()), 1);
  options.gpu = devices[0]->info.gpu;
  for (Device* device : devices) {
    if (options.gpu) options.gpu->intersect(*checked_features(device->open()));
  }
  if (!options.gpu) options.cpu = checked_cpu(options.cpu);
  if (devices.size() == 1) options.stopwatch = stopwatch_if_tuning(devices[0]->open());
  return options;
}

}  // namespace

Compilation::Compilation(Program program, const Client& client)
    : executables_(load(std::move(program), client)),
      signature_(read_annex(this->program().annex)),
      fingerprint_(fmt::format("{:016x}", std::hash<std::string>()(this->program().annex))),
      communicates_(has_exchange(this->program().steps)) {
  const auto agree = [](const std::vector<Port>& ports, const std::vector<TensorSpec>& specs) {
    return std::ranges::equal(ports, specs, [](const Port& port, const TensorSpec& spec) {
      return buffer_bytes(*port.spec) == buffer_bytes(spec);
    });
  };
  expect(agree(signature_.parameters, this->program().parameters) && agree(signature_.results, this->program().results),
         "the compiled program's buffers have the sizes that main declares");
}

const runtime::Executable& Compilation::executable_on(Device& device) const {
  for (const auto& executable : executables_) {
    if (&executable->device() == &device.open()) return *executable;
  }
  fail(ErrorKind::Invalid, "{} was not compiled for device {}", program().name, device.id);
}

std::shared_ptr<const Compilation> Compilation::from_source(std::string_view source, std::string_view options,
                                                            const Client& client) {
  const Placement placement = read_placement(options);
  const CompileOptions settings = options_for(local_devices(placement, client));
  const std::string detail =
      fmt::format("{}x{} {}", placement.grid.replicas, placement.grid.partitions, placement.assignment);
  std::shared_ptr<const Compilation> compilation;
  with_reproducer(source, [&] {
    compilation = std::make_shared<const Compilation>(
        compile_through_cache(source, settings, detail, [&] { return compile_source(source, placement, settings); }),
        client);
  });
  return compilation;
}

std::shared_ptr<const Compilation> Compilation::from_bytes(std::string_view bytes, const Client& client) {
  Program program = deserialize(bytes);
  protozero::pbf_reader annex(program.annex);
  const std::string maker = annex.next(kIdentity) ? annex.get_string() : "another host";
  // A client's GPUs may differ, so which identity is right depends on where the program runs.
  const bool is_for_gpus = client.addressable[0]->info.gpu && is_gpu_target(program.target);
  const std::string own =
      is_for_gpus ? compiler_identity(options_for(local_devices(read_annex(program.annex).placement, client)))
                  : client.version;
  if (maker != own)
    fail(ErrorKind::Invalid, "the executable was compiled by {}, but this is {}; compile it again", maker, own);
  return std::make_shared<const Compilation>(std::move(program), client);
}

}  // namespace canter::pjrt
