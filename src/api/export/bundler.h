// From StableHLO to a bundle.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "api/export/entry_point.h"
#include "runtime/model/bundle.h"
#include "runtime/model/devices.h"

namespace canter::bundler {

// A file is the same wherever it is compiled, so its work is not cut for this machine's threads.
constexpr int kThreadsInFiles = 4;

struct Options {
  // The CPUs to compile for. An empty name is CANTER_CPU or else this machine's; none at all means portable_cpus().
  std::vector<std::string> cpus;
  std::vector<std::string> gpus;       // Described ones, each of which gets a variant beside the portable one.
  std::vector<std::string> functions;  // None means every public one.
  std::vector<std::string> shapes;     // Each is "[FUNCTION:]2x3xf32,i64=4": one way to call a function.
  int threads = 0;                     // 0 means kThreadsInFiles for a file, and otherwise this process's.
  bool int8_activations = false;
  bool half_products = false;
  std::vector<std::string> weights;  // Safetensors files with the values of globals.
  std::string output;                // The file that the bundle is for. Without one it is for this process, and cached.
  std::vector<std::string> targets;  // Of "cpu" and "vulkan"; none means "cpu".
  // The device that a bundle for this process will run on. Unless it is a GPU, "vulkan" stands for any.
  runtime::Device* device = &runtime::cpu_device();

  // Takes one of canter_compile()'s options.
  void set(std::string_view key, const std::string& value);
};

// Compiles a module's entry points. Its globals are the variables. `name` is for messages.
bundle::Bundle bundle_module(std::string_view source, const std::string& name, Options options);

// A bundle with its variants and nothing else. It fills in the options' CPUs.
bundle::Bundle start_bundle(Options& options);

// Adds a function of the source to the bundle, which has the variables that it uses already.
void add_entry(bundle::Bundle& bundle, std::string_view source, const EntryRequest& request, const Options& options);

}  // namespace canter::bundler
