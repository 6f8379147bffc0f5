#include "compiler/driver/compile.h"

#include <algorithm>
#include <future>
#include <map>
#include <mutex>
#include <shared_mutex>

#include "abi/program_cache.h"
#include "compiler/gpu/backend.h"
#include "compiler/graph/legalize/pipeline.h"
#include "compiler/graph/optimize/optimize.h"
#include "compiler/plan/plan.h"
#include "support/os/build_id.h"
#include "support/os/process.h"
#include "support/settings.h"
#include "support/thread_pool.h"

#if CANTER_LLVM
#include "compiler/cpu/backend.h"
#include "compiler/cpu/warm_up.h"
#include "compiler/emit/llvm/targets.h"
#else
#include "compiler/driver/without_llvm.h"
#endif

namespace canter {
namespace {

// A fork waits for the compilations under way, so that the child inherits none of their locks, or LLVM's, held.
std::shared_mutex& fork_gate() {
  static auto* gate = [] {
    os::on_fork({.before = [] { fork_gate().lock(); },
                 .in_parent = [] { fork_gate().unlock(); },
                 .in_child = [] { new (&fork_gate()) std::shared_mutex; }});
    return new std::shared_mutex;
  }();
  return *gate;
}

const Target& known_cpu(const std::string& name) {
  static std::mutex mutex;
  static auto& targets = *new std::map<std::string, Target>;
  const std::lock_guard lock(mutex);
  if (!targets.contains(name)) targets.emplace(name, cpu::cpu_target(name == "native" ? "" : name));
  return targets.at(name);
}

int threads_for(const CompileOptions& options) { return options.threads != 0 ? options.threads : thread_count(); }

struct Backend {
  Target target;
  void (*build_program)(const plan::Plan& plan, const Target& target, Dump& dump, Program& program);
};

Backend backend_for(const CompileOptions& options) {
  Backend backend = options.gpu ? Backend{gpu_target(*options.gpu), gpu::build_program}
                                : Backend{known_cpu(options.cpu), cpu::build_program};
  backend.target.threads = threads_for(options);
  backend.target.int8_activations = options.int8_activations;
  backend.target.half_products = options.half_products;
  backend.target.stopwatch = options.stopwatch;
  backend.target.overrides = options.overrides;
  return backend;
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

// Names the first op that the user wrote with f64.
void refuse_f64(const Module& module) {
  walk(module.functions[0].body, [](const Node& node) {
    const bool has_f64 = std::ranges::count(node.types, DType::F64, &Type::dtype) > 0 ||
                         std::ranges::count(node.operands, DType::F64, &Value::dtype) > 0;
    if (has_f64 && node.op != Op::Constant && node.location != nullptr)
      fail_at(node, ErrorKind::Unsupported,
              "f64 needs shaderFloat64, which this Vulkan device does not offer; use f32, or the CPU device");
  });
}

}  // namespace

CompileOptions options_from_environment() {
  return {.cpu = text_setting("CANTER_CPU"),
          .threads = thread_count(),
          .int8_activations = flag_setting("CANTER_INT8_ACTIVATIONS"),
          .half_products = flag_setting("CANTER_HALF_PRODUCTS"),
          .stages = {.folder = text_setting("CANTER_DUMP"), .verify = flag_setting("CANTER_VERIFY")}};
}

Program compile(Module module, const CompileOptions& options) {
  const std::shared_lock busy(fork_gate());
  const auto [target, build_program] = backend_for(options);
  Dump dump(module.name, options.stages);

  if (options.gpu) module.attributes.set(kWithoutF64, true);  // Where a GPU has f64 at all, it is slow.
  lower_to_core(module, options.entry, options.arguments, dump);
  if (!target.has_f64) refuse_f64(module);
  Program program{.name = module.name};
  program.parameters = specs_of(module.functions[0].body.parameters);
  program.results = specs_of(module.functions[0].body.results);

  if (options.gpu) module.attributes.set(kParallelScatters, true);
  optimize(module, target, dump);
  const Function& function = module.functions[0];
  read_donations(function, program);
  const plan::Plan plan = plan::make_plan(module, program.result_aliases, target, dump);
  build_program(plan, target, dump, program);
  return program;
}

bool can_compile_for_cpu() { return CANTER_LLVM; }

CpuDescription describe_cpu(const std::string& name) {
  const Target& target = known_cpu(name);
  return {target.cpu.is_x86(), target.cpu.name, cpu::enabled_features(target)};
}

void start_warming_up(const CompileOptions& options) {
  if (!can_compile_for_cpu()) return;
  static std::once_flag started;
  std::call_once(started, [&] {
    const auto warm_up = [target = backend_for(options).target] { cpu::warm_up(target); };
    // Whatever went wrong will go wrong again, where it can be reported.
    static auto& done = *new std::shared_future<void>(std::async(std::launch::async, warm_up));
    os::on_fork({.before = [] { done.wait(); }});
  });
}

std::string compiler_identity(const CompileOptions& options) {
  const std::string build = fmt::format("Canter {}+{}", CANTER_VERSION, os::build_id());
  const std::string_view int8 = options.int8_activations ? " with int8 activations" : "";
  if (const std::optional<GpuFeatures>& gpu = options.gpu) {
    return fmt::format("{} for {} ({}, {} cores){}{}", build, to_string(*gpu), gpu->family, gpu->cores, int8,
                       options.half_products ? " with half products" : "");
  }
  if (!can_compile_for_cpu()) return build + " without LLVM";
  const CpuFeatures& cpu = known_cpu(options.cpu).cpu;
  return fmt::format("{} for {} ({:08x}){}", build, cpu.name,
                     static_cast<uint32_t>(std::hash<std::string>()(cpu.features)), int8);
}

std::string cache_key(std::string_view source, const CompileOptions& options, std::string_view detail) {
  std::string choices = fmt::format("{}{}", threads_for(options), options.stopwatch ? " tuned" : "");
  for (const auto& [name, value] : options.overrides) choices += fmt::format(" {}={}", name, value);
  return ProgramCache::key({source, detail, compiler_identity(options), choices});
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
