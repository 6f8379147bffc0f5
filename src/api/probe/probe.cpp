#include "api/probe/probe.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "abi/program_cache.h"
#include "compiler/driver/compile.h"
#include "compiler/graph/reader/reader.h"
#include "runtime/model/devices.h"
#include "runtime/model/host_cpu.h"
#include "runtime/model/probe.h"

namespace canter {
namespace {

// The operands are whole numbers from -3 to 3 with no pattern along rows or columns, so every sum is exact. One product
// has both operands along K, and the other has both across it.
constexpr std::string_view kStart = R"(
  func.func @main() -> tensor<i32> {
    %places = stablehlo.iota dim = 0 : !flat
    %squares = stablehlo.multiply %places, %places : !flat
    %numbers = stablehlo.reshape %squares : (!flat) -> !square
    %prime = stablehlo.constant dense<1009> : !square
    %seven = stablehlo.constant dense<7> : !square
    %three = stablehlo.constant dense<3> : !square
    %mixed = stablehlo.remainder %numbers, %prime : !square
    %digits = stablehlo.remainder %mixed, %seven : !square
    %a = stablehlo.subtract %digits, %three : !square
    %b = stablehlo.reverse %a, dims = [0, 1] : !square
    %along = stablehlo.dot_general %a, %b, contracting_dims = [1] x [1] : (!square, !square) -> !square
    %across = stablehlo.dot_general %a, %b, contracting_dims = [0] x [0] : (!square, !square) -> !square
    %agree0 = stablehlo.constant dense<true> : !truths)";

constexpr std::string_view kEachType = R"(
    %a{1} = stablehlo.convert %a : (!square) -> {2}
    %b{1} = stablehlo.convert %b : (!square) -> {2}
    %kept{1}:2 = stablehlo.optimization_barrier %a{1}, %b{1} : {2}, {2}
    %along{1} = stablehlo.dot_general %kept{1}#0, %kept{1}#1, contracting_dims = [1] x [1] : ({2}, {2}) -> {3}
    %across{1} = stablehlo.dot_general %kept{1}#0, %kept{1}#1, contracting_dims = [0] x [0] : ({2}, {2}) -> {3}
    %wanted_along{1} = stablehlo.convert %along : (!square) -> {3}
    %wanted_across{1} = stablehlo.convert %across : (!square) -> {3}
    %same_along{1} = stablehlo.compare EQ, %along{1}, %wanted_along{1} : ({3}, {3}) -> !truths
    %same_across{1} = stablehlo.compare EQ, %across{1}, %wanted_across{1} : ({3}, {3}) -> !truths
    %same{1} = stablehlo.and %same_along{1}, %same_across{1} : !truths
    %agree{1} = stablehlo.and %agree{0}, %same{1} : !truths)";

constexpr std::string_view kEnd = R"(
    %true = stablehlo.constant dense<true> : tensor<i1>
    %all = stablehlo.reduce(%agree{} init: %true) applies stablehlo.and across dimensions = [0, 1]
        : (!truths, tensor<i1>) -> tensor<i1>
    %verdict = stablehlo.convert %all : (tensor<i1>) -> tensor<i32>
    return %verdict : tensor<i32>
  }})";

// The types of the operands and of the sums.
using Product = std::pair<std::string_view, std::string_view>;

std::string probe_source(int side, const std::vector<Product>& products) {
  const auto square = [&](std::string_view type) { return fmt::format("tensor<{0}x{0}x{1}>", side, type); };
  std::string source = fmt::format("!square = {} !truths = {} !flat = tensor<{}xi32>{}", square("i32"), square("i1"),
                                   side * side, kStart);
  for (size_t i = 0; i < products.size(); ++i)
    source += fmt::format(kEachType, i, i + 1, square(products[i].first), square(products[i].second));
  return source + fmt::format(kEnd, products.size());
}

// Only a pass is kept on disk, so that each process warns of a failure.
bool matrices_work(runtime::Device& device, const CompileOptions& options) {
  const runtime::DeviceInfo& info = device.info();
  const ProgramCache cache = ProgramCache::from_environment();
  const std::string key = ProgramCache::key({"matrices", info.model, info.driver, compiler_identity(options)});
  if (cache.find(key)) return true;
  const bool passes =
      bundle::passes_probe(device, options.gpu ? compile_probe(*options.gpu) : compile_probe(options.cpu), {});
  if (passes) cache.store(key, {.name = "matrices"});
  return passes;
}

}  // namespace

Program compile_probe(const GpuFeatures& features) {
  std::vector<Product> products;
  if (features.f16_matrices) products.emplace_back("f16", "f32");
  if (features.bf16_matrices) products.emplace_back("bf16", "f32");
  if (features.i8_matrices) products.emplace_back("i8", "i32");
  return compile(read_module(probe_source(32, products), "the probe of matrices"), {.gpu = features});
}

Program compile_probe(const std::string& cpu) {
  // The rows fill a register with bytes, and end in the middle of one.
  const std::string source = probe_source(104, {{"bf16", "f32"}, {"i8", "i32"}});
  return compile(read_module(source, "the probe of tiles"), {.cpu = cpu, .threads = 1});
}

std::string checked_cpu(const std::string& cpu) {
  static std::mutex mutex;
  static auto& verdicts = *new std::map<std::string, bool>;
  const std::lock_guard lock(mutex);
  if (!verdicts.contains(cpu)) {
    verdicts[cpu] = std::ranges::count(describe_cpu(cpu).features, bundle::kAmx) == 0 ||
                    (bundle::may_use_tiles() && matrices_work(runtime::open_device("cpu"), {.cpu = cpu}));
  }
  return verdicts[cpu] ? cpu : fmt::format("{}+no{}", cpu, bundle::kAmx);
}

std::optional<GpuFeatures> checked_features(runtime::Device& device) {
  std::optional<GpuFeatures> features = device.info().gpu;
  if (!features || !features->has_matrices()) return features;
  static std::mutex mutex;
  static auto& verdicts = *new std::map<const runtime::Device*, bool>;
  const std::lock_guard lock(mutex);
  if (!verdicts.contains(&device)) verdicts[&device] = matrices_work(device, {.gpu = features});
  if (!verdicts[&device]) features->drop_matrices();
  return features;
}

}  // namespace canter
