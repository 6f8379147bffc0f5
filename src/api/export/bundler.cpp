#include "api/export/bundler.h"

#include <algorithm>
#include <map>

#include "api/export/variables.h"
#include "api/export/variants.h"
#include "api/probe/probe.h"
#include "api/probe/stopwatch.h"
#include "canter/canter.h"
#include "compiler/driver/compile.h"
#include "compiler/graph/pad/pad.h"
#include "compiler/graph/reader/reader.h"
#include "compiler/target/gpus.h"
#include "support/reproducer.h"

namespace canter::bundler {
namespace {

GpuFeatures features_of(const bundle::Variant& variant, const Options& options) {
  if (variant.name != bundle::kVulkan) return described_gpu(variant.name);
  return checked_features(*options.device).value_or(GpuFeatures::portable());
}

// `fresh` gives the module anew each time, since compiling uses it up.
void compile_bucket(bundle::Bundle& bundle, std::string_view source, const std::function<Module()>& fresh,
                    const EntryRequest& request, const Bucket& bucket, const Options& options) {
  bundle::Entry entry;
  for (size_t i = 0; i < bundle.variants.size(); ++i) {
    const bool is_cpu = i < options.cpus.size();
    Module module = fresh();
    entry = make_entry_point(module, request, bucket, bundle.variables);
    CompileOptions settings = options_from_environment();
    settings.entry = request.function;
    settings.int8_activations |= options.int8_activations;
    settings.half_products |= options.half_products;
    if (options.threads != 0) settings.threads = options.threads;
    if (is_cpu && !options.cpus[i].empty()) settings.cpu = options.cpus[i];
    if (is_cpu && options.output.empty()) settings.cpu = checked_cpu(settings.cpu);
    if (!is_cpu) settings.gpu = features_of(bundle.variants[i], options);
    if (options.output.empty()) settings.stopwatch = stopwatch_if_tuning(*options.device);
    const auto make = [&] { return compile(std::move(module), settings); };
    std::string detail = fmt::format("@{}({})", request.function, request.shapes.value_or("as declared"));
    for (const Range range : bucket) detail += fmt::format(" {}..{}", range.least, range.most);
    Program program = options.output.empty() ? compile_through_cache(source, settings, detail, make) : make();
    entry.result_aliases = program.result_aliases;
    if (!options.output.empty()) refuse_host_calls(program.steps);
    add_code(bundle, bundle.variants[i], std::move(program));
    if (!options.output.empty()) add_probe(bundle, bundle.variants[i], settings);
  }
  bundle.entries.push_back(std::move(entry));
}

// A bucket that no call can be in, such as one where two sizes that must be equal never are, is left out.
void compile_entry(bundle::Bundle& bundle, std::string_view source, const std::function<Module()>& fresh,
                   const EntryRequest& request, const Options& options) {
  const size_t first = bundle.entries.size();
  const std::vector<Bucket> buckets = buckets_of(read_shapes(request.shapes.value_or("")).symbols);
  for (const Bucket& bucket : buckets) {
    try {
      compile_bucket(bundle, source, fresh, request, bucket, options);
      if (auto& lengths = bundle.entries.back().lengths) lengths->is_first = bundle.entries.size() == first + 1;
    } catch (const pad::ImpossibleSizes&) {
      if (&bucket == &buckets.back() && bundle.entries.size() == first) throw;
    }
  }
}

// Which functions to compile, and for which shapes.
std::vector<EntryRequest> requests_for(Module& module, const Options& options) {
  std::vector<std::string> names = options.functions.empty() ? public_functions(module) : options.functions;
  if (names.empty() && module.functions.size() == 1) names.push_back(module.functions[0].name);
  if (names.empty()) fail(ErrorKind::Invalid, "the program has no public function");
  std::map<std::string, std::vector<std::string>> listed;
  for (const std::string& shapes : options.shapes) {
    const size_t colon = shapes.rfind(':');
    const std::string name = colon != std::string::npos ? shapes.substr(0, colon)
                             : names.size() == 1        ? names[0]
                                                        : "main";
    if (std::ranges::count(names, name) == 0) {
      fail(ErrorKind::Invalid, "the shapes '{}' are for @{}, which is not an entry point; write FUNCTION:SHAPES",
           shapes, name);
    }
    listed[name].push_back(shapes.substr(colon + 1));
  }
  std::vector<EntryRequest> requests;
  for (const std::string& name : names) {
    if (const Function* function = module.find_function(name); !listed.contains(name)) {
      requests.push_back(
          {name, name, function != nullptr ? shapes_from_bounds(types_of(function->body.parameters)) : std::nullopt});
    }
    for (const std::string& shapes : listed[name]) requests.push_back({name, name, shapes});
  }
  return requests;
}

}  // namespace

void Options::set(std::string_view key, const std::string& value) {
  if (key == "cpu") {
    cpus = {value};
  } else if (key == "device") {
    device = &runtime::open_device(value);
    targets = {device->info().gpu ? "vulkan" : "cpu"};
  } else if (key == "function") {
    functions.push_back(value);
  } else if (key == "shapes") {
    shapes.push_back(value);
  } else if (key == "int8_activations" || key == "half_products") {
    if (value != "0" && value != "1") fail(ErrorKind::Invalid, "the option {} must be 0 or 1, not '{}'", key, value);
    (key == "half_products" ? half_products : int8_activations) = value == "1";
  } else {
    fail(ErrorKind::Invalid,
         "there is no option '{}'; there are cpu, device, function, shapes, int8_activations and half_products", key);
  }
}

bundle::Bundle start_bundle(Options& options) {
  for (const std::string& target : options.targets) {
    if (target != "cpu" && target != bundle::kVulkan)
      fail(ErrorKind::Invalid, "the target '{}' is not cpu or vulkan", target);
  }
  const bool has_cpu = options.targets.empty() || std::ranges::count(options.targets, "cpu") > 0;
  if (!has_cpu && !options.cpus.empty() && !options.output.empty()) {
    fail(ErrorKind::Invalid, "CPUs are listed, but are not among the targets; write cpu,vulkan for both");
  }
  if (!has_cpu || options.cpus.empty()) options.cpus = has_cpu ? portable_cpus() : std::vector<std::string>();
  if (options.threads == 0 && !options.output.empty()) options.threads = kThreadsInFiles;
  bundle::Bundle bundle = {.producer = fmt::format("Canter {}", canter_version())};
  for (const std::string& cpu : options.cpus) {
    if (std::ranges::count(options.cpus, cpu) > 1) fail(ErrorKind::Invalid, "the CPU '{}' is listed twice", cpu);
    bundle.variants.push_back(empty_variant(cpu));
  }
  if (std::ranges::count(options.targets, bundle::kVulkan) > 0) {
    bundle.variants.push_back({"vulkan", "vulkan"});
  } else if (!options.gpus.empty()) {
    fail(ErrorKind::Invalid, "GPUs are listed, but vulkan is not among the targets");
  }
  for (const std::string& gpu : options.gpus) {
    if (std::ranges::count(options.gpus, gpu) > 1) fail(ErrorKind::Invalid, "the GPU '{}' is listed twice", gpu);
    bundle.variants.push_back({"vulkan", described_gpu(gpu).family});
  }
  return bundle;
}

bundle::Bundle bundle_module(std::string_view source, const std::string& name, Options options) {
  bundle::Bundle bundle = start_bundle(options);
  with_reproducer(source, [&] {
    std::optional<Module> first = read_module(source, name);
    bundle.variables = variables_from(globals_of(*first), options.weights, options.output);
    const auto fresh = [&] { return first ? *std::exchange(first, std::nullopt) : read_module(source, name); };
    for (const EntryRequest& request : requests_for(*first, options)) {
      compile_entry(bundle, source, fresh, request, options);
    }
  });
  return bundle;
}

void add_entry(bundle::Bundle& bundle, std::string_view source, const EntryRequest& request, const Options& options) {
  with_reproducer(source, [&] {
    compile_entry(bundle, source, [&] { return read_module(source, request.name); }, request, options);
  });
}

}  // namespace canter::bundler
