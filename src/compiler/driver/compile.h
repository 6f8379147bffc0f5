// The compiler's front door.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "abi/program.h"
#include "abi/shader.h"
#include "compiler/graph/ir/graph.h"
#include "support/dump.h"

namespace canter {

class Stopwatch;

struct CompileOptions {
  std::string entry = "main";
  // For programs with dynamic shapes: each argument's Type, or its Literal where it may be a size.
  std::vector<Attribute> arguments;
  // An LLVM CPU name such as "x86-64-v3". Empty or "native" means this machine's.
  std::string cpu;
  // How many threads to cut the work for; 0 means this process's. It never changes a result.
  int threads = 0;
  // Lets contractions with quantised weights round their other operand to int8.
  bool int8_activations = false;
  // Lets f32 products round their operands to f16, where that puts them on a GPU's matrix units.
  bool half_products = false;
  // If set, the program is for a Vulkan device with these features, and `cpu` and `threads` do not matter.
  std::optional<GpuFeatures> gpu;
  // For tests and searches: see Target::overrides.
  std::map<std::string, int64_t> overrides;
  StageOptions stages;
  // If set, heavy kernels are tuned on its device. That never changes a result.
  std::shared_ptr<const Stopwatch> stopwatch;
};

// The defaults, with what the environment's settings change. The APIs start from this; compile() reads no setting.
CompileOptions options_from_environment();

// Compiles a verified module. Any number of threads may call it at once.
Program compile(Module module, const CompileOptions& options = {});

// False in a build without LLVM, where all that would compile for a CPU fails and says so.
bool can_compile_for_cpu();

struct CpuDescription {
  bool is_x86 = false;
  std::string name;
  std::vector<std::string> features;  // All that it has, by LLVM's names, sorted.
};

// `name` is as in CompileOptions.
CpuDescription describe_cpu(const std::string& name);

// Readies the compiler on a thread of its own, for a host that will compile soon but is busy with other things now.
// Only the first call does anything. Forking waits for that thread.
void start_warming_up(const CompileOptions& options);

// Names this build of the compiler, the CPU and the options that change the arithmetic.
std::string compiler_identity(const CompileOptions& options);

// The disk cache's name for what `source` compiles to with `options`. `detail` is whatever else that depends on.
std::string cache_key(std::string_view source, const CompileOptions& options, std::string_view detail);

// The program of that name from the disk cache, or else the one that `make` compiles.
Program compile_through_cache(std::string_view source, const CompileOptions& options, std::string_view detail,
                              const std::function<Program()>& make);

}  // namespace canter
