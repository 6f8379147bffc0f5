#include "testing/run.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "compiler/target/gpus.h"
#include "runtime/device/memory.h"
#include "runtime/device/transfer.h"
#include "runtime/model/devices.h"
#include "runtime/routines/registry.h"

namespace canter {
namespace {

constexpr size_t kGuardBytes = 256;
constexpr std::byte kFiller{0xA5};

Allocation guarded_buffer(const TensorSpec& spec) {
  Allocation buffer(buffer_bytes(spec) + kGuardBytes);
  std::fill_n(buffer.data(), buffer.size(), kFiller);
  return buffer;
}

Allocation to_buffer(const Literal& literal) {
  const TensorSpec spec = {literal.type().dtype, literal.type().shape};
  Allocation buffer = guarded_buffer(spec);
  copy_from_host(spec, literal.bytes().data(), Ints(literal.is_splat() ? spec.shape.size() : 0, 0), buffer.data());
  return buffer;
}

Literal to_literal(const Type& type, const Allocation& buffer) {
  const std::byte* end = buffer.data() + buffer.size();
  EXPECT_EQ(std::count(end - kGuardBytes, end, kFiller), kGuardBytes) << "the program wrote past a result's end";
  std::vector<std::byte> host(type.bytes());
  copy_to_host({type.dtype, type.shape}, buffer.data(), host.data());
  if (bit_width(type.dtype) >= 8 || type.dtype == DType::Bool) return {type, std::move(host)};
  std::vector<std::byte> extended;
  for (const std::byte element : host) append_element(extended, type.dtype, static_cast<uint64_t>(element));
  return {type, std::move(extended)};
}

// On a device with memory of its own, the buffers are of exactly their sizes, and the guards stay on the host.
void run_on(runtime::Device& device, const Program& program, const std::vector<void*>& memory) {
  const auto executable = device.load(program, prepare_routine, {});
  if (device.info().shares_host_memory) {
    std::vector<runtime::FrozenArgument> frozen;
    for (void* argument : memory) frozen.push_back({argument, argument});
    const runtime::Prepared prepared = executable->prepare(frozen);
    return executable->run(memory, nullptr, &prepared).wait();
  }

  std::vector<TensorSpec> specs = program.parameters;
  specs.insert(specs.end(), program.results.begin(), program.results.end());
  std::map<void*, std::shared_ptr<runtime::Buffer>> mirrors;
  std::vector<runtime::Handle> handles;
  for (size_t i = 0; i < memory.size(); ++i) {
    std::shared_ptr<runtime::Buffer>& mirror = mirrors[memory[i]];
    if (!mirror) {
      mirror = device.allocate(buffer_bytes(specs[i]));
      device.upload(mirror->handle(), memory[i], mirror->size());
    }
    handles.push_back(mirror->handle());
  }
  executable->run(handles);
  for (const auto& [host, mirror] : mirrors) device.download(mirror->handle(), host, mirror->size());
}

using Runner = std::function<void(const Program& program, const std::vector<void*>& memory)>;

std::vector<Literal> compile_for(Module module, const std::vector<Literal>& arguments, CompileOptions options,
                                 const Runner& run) {
  options.stages.verify = true;
  const std::vector<Type> types = types_of(module.find_function(options.entry)->body.results);
  const Program program = compile(std::move(module), options);
  const std::vector<int>& aliases = program.result_aliases;

  std::vector<Allocation> inputs;
  std::vector<void*> memory;
  for (const Literal& argument : arguments) memory.push_back(inputs.emplace_back(to_buffer(argument)).data());
  std::vector<Allocation> outputs;
  for (size_t i = 0; i < types.size(); ++i) {
    const bool aliased = i < aliases.size() && aliases[i] >= 0;
    outputs.push_back(aliased ? std::move(inputs[aliases[i]]) : guarded_buffer({types[i].dtype, types[i].shape}));
    memory.push_back(outputs.back().data());
  }
  run(program, memory);

  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool kept = std::equal(inputs[i].data(), inputs[i].data() + inputs[i].size(), to_buffer(arguments[i]).data());
    EXPECT_TRUE(kept) << "the program wrote to argument " << i;
  }
  std::vector<Literal> results;
  for (size_t i = 0; i < types.size(); ++i) results.push_back(to_literal(types[i], outputs[i]));
  return results;
}

}  // namespace

std::vector<Literal> compile_and_run(Module module, const std::vector<Literal>& arguments, CompileOptions options) {
  runtime::Device& device = runtime::open_device(options.gpu ? "vulkan" : "cpu");
  return compile_for(std::move(module), arguments, std::move(options), std::bind_front(run_on, std::ref(device)));
}

std::vector<Literal> compile_and_interpret(Module module, const std::vector<Literal>& arguments,
                                           const interpreter::Device& device, CompileOptions options) {
  options.gpu = device.features;
  return compile_for(std::move(module), arguments, std::move(options),
                     [&](const Program& program, const auto& memory) { interpreter::run(program, memory, device); });
}

std::vector<GpuFeatures> gpus_to_interpret() {
  std::vector<GpuFeatures> gpus = {GpuFeatures::portable()};
  for (const std::string& name : described_gpus()) gpus.push_back(described_gpu(name));
  gpus.emplace_back(described_gpu("rdna4")).subgroup_size = 64;
  return gpus;
}

}  // namespace canter
