// Plans and schedules as data: the verifier's rules, and choices that are set from outside.
#include <algorithm>

#include "compiler/emit/llvm/targets.h"
#include "compiler/graph/reader/reader.h"
#include "compiler/plan/plan.h"
#include "runtime/model/devices.h"
#include "testing/errors.h"
#include "testing/run.h"

namespace canter {
namespace {

constexpr std::string_view kProduct = R"(!a = tensor<100x300xi32> !b = tensor<300x70xi32>
  func.func @main() -> tensor<100x70xi32> {
    %rows = stablehlo.iota dim = 0 : !a
    %k = stablehlo.iota dim = 1 : !a
    %a = stablehlo.xor %rows, %k : !a
    %b = stablehlo.iota dim = 0 : !b
    %kept:2 = stablehlo.optimization_barrier %a, %b : !a, !b
    %0 = stablehlo.dot %kept#0, %kept#1 : (!a, !b) -> tensor<100x70xi32>
    return %0 : tensor<100x70xi32>
  })";

// Each choice must give other code and the same result.
void try_overrides(CompileOptions options, const std::vector<std::pair<std::string, int64_t>>& choices) {
  const auto product_code = [&] {
    const Program program = compile(read_module(kProduct, "test"), options);
    const auto is_product = [](const auto& code) { return code->name.starts_with("dot_general"); };
    return (*std::ranges::find_if(program.code, is_product))->image;
  };
  const Bytes usual_code = product_code();
  const Literal usual = compile_and_run(read_module(kProduct, "test"), {}, options)[0];
  EXPECT_EQ(usual.integer(0), 299 * 300 * 599 / 6);
  for (const auto& choice : choices) {
    options.overrides = {choice};
    EXPECT_FALSE(product_code() == usual_code) << choice.first;
    const Literal result = compile_and_run(read_module(kProduct, "test"), {}, options)[0];
    EXPECT_TRUE(std::ranges::equal(result.bytes(), usual.bytes())) << choice.first << "=" << choice.second;
  }
}

TEST(Overrides, SetTheBlocksOfTheCpusGemm) {
  try_overrides({.threads = 1}, {{"gemm.block_k", 0}, {"gemm.block_k", 37}, {"gemm.block_m", 1}, {"gemm.block_m", 31}});
}

TEST(Overrides, SetTheTilesOfTheGpusGemm) {
  try_overrides({.gpu = runtime::open_device("vulkan").info().gpu},
                {{"gemm.rows", 70}, {"gemm.columns", 64}, {"gemm.rows", 1000}});
}

TEST(CpuTarget, TakesTheBf16DotOnlyWhereItsTuningSaysThatItPays) {
  EXPECT_TRUE(cpu::cpu_target("znver4").has(kDotBf16));
  EXPECT_FALSE(cpu::cpu_target("znver3").has(kDotBf16));
  EXPECT_FALSE(cpu::cpu_target("cooperlake").has(kDotBf16));
}

TEST(CpuTarget, SetsOnlyOptionsThatLlvmHas) { EXPECT_EQ(cpu::unknown_llvm_options(), std::vector<std::string>()); }

// Copies an argument to a result through a temporary, twice over.
plan::Plan two_copies() {
  using enum plan::Storage::Kind;
  plan::Plan plan = {.storages = {{Argument, 64}, {Temporary, 64}, {Result, 64}, {Temporary, 64}, {Result, 64, 1}}};
  for (const auto& [from, to] : {std::pair(0, 1), {1, 2}, {0, 3}, {3, 4}})
    plan.steps.push_back({.kind = plan::Step::Kind::Copy, .slots = {{from}, {to}}, .bytes = 64});
  return plan;
}

TEST(Waves, TakeMemoryOnlyWithinTheirBudget) {
  for (const int64_t budget : {0, 63, 64}) {
    plan::Plan plan = two_copies();
    Tuning tuning = kGpuTuning;
    tuning.wave_bytes = budget;
    form_waves(plan, tuning);
    lay_out_arena(plan);
    verify(plan, true);
    EXPECT_EQ(plan.steps[1].joins_wave, budget == 64);
    EXPECT_EQ(plan.arena_bytes, budget == 64 ? 128 : 64);
  }
}

TEST(PlanVerifier, FindsRacesAndOverlaps) {
  plan::Plan racing = two_copies();
  racing.steps[1].joins_wave = true;
  EXPECT_TRUE(fails_with(ErrorKind::Internal, "independent", [&] { verify(racing, false); }));

  plan::Plan overlapping = two_copies();
  lay_out_arena(overlapping);
  overlapping.steps[2].joins_wave = true;
  EXPECT_TRUE(fails_with(ErrorKind::Internal, "do not overlap", [&] { verify(overlapping, true); }));

  plan::Plan overwriting = two_copies();
  overwriting.steps[1].slots[1] = {0};
  EXPECT_TRUE(fails_with(ErrorKind::Internal, "writes an argument", [&] { verify(overwriting, false); }));
}

TEST(KernelVerifier, FindsArithmeticOnHalves) {
  kernel::Kernel square = {.buffer_count = 2};
  const kernel::Expr first = square.pool->index(0);
  const kernel::Expr x = load(1, kernel::Scalar::BF16, 1, first);
  square.stores = {{0, first, x * x, square.pool->boolean(true)}};
  EXPECT_TRUE(fails_with(ErrorKind::Internal, "in f32", [&] { verify(square); }));
  square.stores[0].value = make(kernel::Kind::WideMul, kernel::Scalar::F32, {x, x});
  EXPECT_NO_THROW(verify(square));
}

TEST(KernelVerifier, FindsAVariableThatNoAxisBinds) {
  kernel::Kernel copy = {.buffer_count = 2};
  const kernel::Expr i = copy.pool->fresh_var(8);
  copy.stores = {{0, i, load(1, kernel::Scalar::F32, 8, i), copy.pool->boolean(true)}};
  EXPECT_TRUE(fails_with(ErrorKind::Internal, "bound", [&] { verify(copy); }));
  copy.axes = {{i}};
  EXPECT_NO_THROW(verify(copy));
}

}  // namespace
}  // namespace canter
