#include "api/probe/probe.h"

#include <fmt/core.h>

#include <map>
#include <mutex>

#include "abi/program_cache.h"
#include "compiler/driver/compile.h"
#include "compiler/graph/reader/reader.h"
#include "runtime/model/probe.h"

namespace canter {
namespace {

// The operands are whole numbers from -3 to 3 with no pattern along rows or columns, so every sum is exact. One product
// has both operands along K, and the other has both across it.
constexpr std::string_view kStart = R"(
  !square = tensor<32x32xi32>
  func.func @main() -> tensor<i32> {
    %places = stablehlo.iota dim = 0 : tensor<1024xi32>
    %squares = stablehlo.multiply %places, %places : tensor<1024xi32>
    %numbers = stablehlo.reshape %squares : (tensor<1024xi32>) -> !square
    %prime = stablehlo.constant dense<1009> : !square
    %seven = stablehlo.constant dense<7> : !square
    %three = stablehlo.constant dense<3> : !square
    %mixed = stablehlo.remainder %numbers, %prime : !square
    %digits = stablehlo.remainder %mixed, %seven : !square
    %a = stablehlo.subtract %digits, %three : !square
    %b = stablehlo.reverse %a, dims = [0, 1] : !square
    %along = stablehlo.dot_general %a, %b, contracting_dims = [1] x [1] : (!square, !square) -> !square
    %across = stablehlo.dot_general %a, %b, contracting_dims = [0] x [0] : (!square, !square) -> !square
    %agree0 = stablehlo.constant dense<true> : tensor<32x32xi1>)";

constexpr std::string_view kEachType = R"(
    %a{1} = stablehlo.convert %a : (!square) -> {2}
    %b{1} = stablehlo.convert %b : (!square) -> {2}
    %kept{1}:2 = stablehlo.optimization_barrier %a{1}, %b{1} : {2}, {2}
    %along{1} = stablehlo.dot_general %kept{1}#0, %kept{1}#1, contracting_dims = [1] x [1] : ({2}, {2}) -> {3}
    %across{1} = stablehlo.dot_general %kept{1}#0, %kept{1}#1, contracting_dims = [0] x [0] : ({2}, {2}) -> {3}
    %wanted_along{1} = stablehlo.convert %along : (!square) -> {3}
    %wanted_across{1} = stablehlo.convert %across : (!square) -> {3}
    %same_along{1} = stablehlo.compare EQ, %along{1}, %wanted_along{1} : ({3}, {3}) -> tensor<32x32xi1>
    %same_across{1} = stablehlo.compare EQ, %across{1}, %wanted_across{1} : ({3}, {3}) -> tensor<32x32xi1>
    %same{1} = stablehlo.and %same_along{1}, %same_across{1} : tensor<32x32xi1>
    %agree{1} = stablehlo.and %agree{0}, %same{1} : tensor<32x32xi1>)";

constexpr std::string_view kEnd = R"(
    %true = stablehlo.constant dense<true> : tensor<i1>
    %all = stablehlo.reduce(%agree{} init: %true) applies stablehlo.and across dimensions = [0, 1]
        : (tensor<32x32xi1>, tensor<i1>) -> tensor<i1>
    %verdict = stablehlo.convert %all : (tensor<i1>) -> tensor<i32>
    return %verdict : tensor<i32>
  }})";

std::string probe_source(const GpuFeatures& features) {
  std::string source(kStart);
  int count = 0;
  const auto add = [&](const MatrixShape& shape, std::string_view operands, std::string_view sums) {
    if (!shape) return;
    source += fmt::format(kEachType, count, count + 1, fmt::format("tensor<32x32x{}>", operands),
                          fmt::format("tensor<32x32x{}>", sums));
    ++count;
  };
  add(features.f16_matrices, "f16", "f32");
  add(features.bf16_matrices, "bf16", "f32");
  add(features.i8_matrices, "i8", "i32");
  return source + fmt::format(kEnd, count);
}

// Only a pass is kept on disk, so that each process warns of a failure.
bool matrices_work(runtime::Device& device) {
  const runtime::DeviceInfo& info = device.info();
  const ProgramCache cache = ProgramCache::from_environment();
  const std::string key =
      ProgramCache::key({"matrices", info.model, info.driver, compiler_identity({.gpu = info.gpu})});
  if (cache.find(key)) return true;
  const bool passes = bundle::passes_probe(device, compile_probe(*info.gpu), {});
  if (passes) cache.store(key, {.name = "matrices"});
  return passes;
}

}  // namespace

Program compile_probe(const GpuFeatures& features) {
  return compile(read_module(probe_source(features), "the probe of matrices"), {.gpu = features});
}

std::optional<GpuFeatures> checked_features(runtime::Device& device) {
  std::optional<GpuFeatures> features = device.info().gpu;
  if (!features || !features->has_matrices()) return features;
  static std::mutex mutex;
  static auto& verdicts = *new std::map<const runtime::Device*, bool>;
  const std::lock_guard lock(mutex);
  if (!verdicts.contains(&device)) verdicts[&device] = matrices_work(device);
  if (!verdicts[&device]) features->drop_matrices();
  return features;
}

}  // namespace canter
