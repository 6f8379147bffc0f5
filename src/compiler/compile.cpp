#include "compiler/compile.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <map>
#include <mutex>
#include <shared_mutex>

#include "compiler/build_id.h"
#include "cpu/backend.h"
#include "cpu/features.h"
#include "cpu/warm_up.h"
#include "gpu/backend.h"
#include "optimize/optimize.h"
#include "passes/pipeline.h"
#include "plan/plan.h"
#include "runtime/machine.h"
#include "runtime/program_cache.h"
#include "runtime/thread_pool.h"

namespace canter {
namespace {

// A fork waits for the compilations under way, so that the child inherits none of their locks, or LLVM's, held.
std::shared_mutex& fork_gate() {
  static auto* gate = [] {
    pthread_atfork([] { fork_gate().lock(); }, [] { fork_gate().unlock(); },
                   [] { new (&fork_gate()) std::shared_mutex; });
    return new std::shared_mutex;
  }();
  return *gate;
}

const cpu::Target& target_for(std::string name) {
  static std::mutex mutex;
  static auto& targets = *new std::map<std::string, cpu::Target>;
  if (const char* chosen = std::getenv("CANTER_CPU"); name.empty() && chosen != nullptr) name = chosen;
  const std::lock_guard lock(mutex);
  if (!targets.contains(name)) targets.emplace(name, cpu::find_target(name == "native" ? "" : name));
  return targets.at(name);
}

// The options, with what they leave to the environment filled in.
CompileOptions settled(CompileOptions options) {
  if (options.threads == 0) options.threads = thread_count();
  options.int8_activations |= integer_setting("CANTER_INT8_ACTIVATIONS", 0, 1) == 1;
  return options;
}

std::vector<TensorSpec> specs_of(const Values& values) {
  std::vector<TensorSpec> specs;
  for (const Value& value : values) specs.push_back({value.dtype(), value.shape()});
  return specs;
}

// A donated parameter becomes the result that the framework paired it with, if they are the same size.
void read_donations(const Function& function, Program& program) {
  program.result_aliases.assign(program.results.size(), -1);
  for (size_t i = 0; i < function.parameter_attributes.size() && i < program.parameters.size(); ++i) {
    const Attributes& attributes = function.parameter_attributes[i];
    const bool paired = attributes.find("tf.aliasing_output") != nullptr;
    if (paired || attributes.flag("jax.buffer_donor")) program.donated.push_back(static_cast<int>(i));
    const int64_t result = paired ? attributes.integer("tf.aliasing_output") : -1;
    if (result < 0 || result >= std::ssize(program.results) || program.result_aliases[result] >= 0) continue;
    if (function.body.parameters[i].type().bytes() == function.body.results[result].type().bytes()) {
      program.result_aliases[result] = static_cast<int>(i);
    }
  }
}

// Names the first op that the user wrote with a type that the device lacks.
void refuse_missing_types(const Module& module, const GpuFeatures& features) {
  walk(module.functions[0].body, [&](const Node& node) {
    const bool uses = std::ranges::count(node.types, DType::F64, &Type::dtype) +
                          std::ranges::count(node.operands, DType::F64, &Value::dtype) >
                      0;
    if (uses && !features.float64 && node.op != Op::Constant && node.location != nullptr)
      fail_at(node, ErrorKind::Unsupported,
              "f64 needs shaderFloat64, which this Vulkan device does not offer; use f32, or the CPU device");
  });
}

Processor processor_for(const CompileOptions& options) {
  if (options.gpu) return Processor::Gpu;
  // Pairing would hide dequantised weights from the int8 schedule, which is faster still.
  const bool pairs_bfloats = target_for(options.cpu).multiplies_bfloats && !options.int8_activations;
  return pairs_bfloats ? Processor::BfloatCpu : Processor::Cpu;
}

}  // namespace

Program compile(Module module, const CompileOptions& given) {
  const std::shared_lock busy(fork_gate());
  const CompileOptions options = settled(given);
  Dump dump(module.name);
  if (options.gpu && !options.gpu->float64) module.attributes.set(kWithoutF64, true);
  lower_to_core(module, options.entry, options.arguments, dump);
  Program program{.name = module.name};
  program.parameters = specs_of(module.functions[0].body.parameters);
  program.results = specs_of(module.functions[0].body.results);

  if (options.gpu) refuse_missing_types(module, *options.gpu);
  optimize(module, processor_for(options), dump);
  const Function& function = module.functions[0];
  read_donations(function, program);
  const plan::Plan plan = plan::make_plan(module, function.body, program.result_aliases,
                                          options.gpu ? plan::kGpuChains : plan::kCpuChains, dump);
  if (options.gpu) {
    gpu::build_program(plan, *options.gpu, dump, program);
  } else {
    cpu::Target target = target_for(options.cpu);
    target.threads = options.threads;
    cpu::build_program(plan, target, options.int8_activations, dump, program);
  }
  return program;
}

CpuDescription describe_cpu(const std::string& name) {
  const cpu::Target& target = target_for(name);
  return {target.is_x86(), target.name, cpu::enabled_features(target)};
}

void start_warming_up() {
  static std::once_flag started;
  std::call_once(started, [] {
    const cpu::Target& target = target_for("");
    static auto& done =
        *new std::shared_future<void>(std::async(std::launch::async, [&target] { cpu::warm_up(target); }));
    // Whatever went wrong will go wrong again, where it can be reported.
    pthread_atfork([] { done.wait(); }, nullptr, nullptr);
  });
}

std::string compiler_identity(const CompileOptions& options) {
  if (options.gpu) return fmt::format("Canter {} for {}", build_id(), to_string(*options.gpu));
  const cpu::Target& target = target_for(options.cpu);
  return fmt::format("Canter {} for {} ({:08x}){}", build_id(), target.name,
                     static_cast<uint32_t>(std::hash<std::string>()(target.features)),
                     settled(options).int8_activations ? " with int8 activations" : "");
}

std::string cache_key(std::string_view source, const CompileOptions& options, std::string_view detail) {
  return ProgramCache::key({source, detail, compiler_identity(options), std::to_string(settled(options).threads)});
}

Program compile_through_cache(std::string_view source, const CompileOptions& options, std::string_view detail,
                              const std::function<Program()>& make) {
  const ProgramCache cache = ProgramCache::from_environment();
  const std::string key = cache_key(source, options, detail);
  std::optional<Program> program = cache.find(key);
  if (!program) cache.store(key, program.emplace(make()));
  return std::move(*program);
}

}  // namespace canter
