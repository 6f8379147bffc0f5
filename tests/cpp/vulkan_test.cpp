// What the Vulkan runtime promises about submissions, barriers and memory.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <numeric>

#include "abi/serialize.h"
#include "compiler/driver/compile.h"
#include "compiler/graph/reader/reader.h"
#include "compiler/target/gpus.h"
#include "runtime/model/devices.h"
#include "runtime/routines/registry.h"

namespace canter {
namespace {

runtime::Device& gpu() { return runtime::open_device("vulkan"); }

Program compile_text(std::string_view text) {
  return compile(read_module(text, "test"), {.gpu = gpu().info().gpu, .stages = {.verify = true}});
}

std::vector<bool> barriers_of(const Program& program) {
  std::vector<bool> barriers;
  for (const Step& step : program.steps) barriers.push_back(std::get<DispatchStep>(step.action).needs_barrier);
  return barriers;
}

struct Outcome {
  std::vector<int32_t> values;
  uint64_t submissions = 0;
};

// For a program from one array of 32-bit elements to another.
Outcome run(const Program& program, const std::vector<int32_t>& values) {
  const auto executable = gpu().load(program, prepare_routine, {});
  const auto input = gpu().allocate(values.size() * 4);
  const auto output = gpu().allocate(buffer_bytes(program.results.at(0)));
  gpu().upload(input->handle(), values.data(), input->size());
  const uint64_t before = gpu().statistics().submissions;
  executable->run(std::array{input->handle(), output->handle()});
  Outcome outcome{std::vector<int32_t>(output->size() / 4), gpu().statistics().submissions - before};
  gpu().download(output->handle(), outcome.values.data(), output->size());
  return outcome;
}

TEST(Vulkan, OnlyAConflictGetsABarrier) {
  const Program program = compile_text(R"(
    func.func @main(%x: tensor<64x64xf32>, %y: tensor<64x64xf32>) -> tensor<64x64xf32> {
      %0 = stablehlo.dot %x, %x : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
      %1 = stablehlo.dot %y, %x : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
      %2 = stablehlo.dot %0, %1 : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
      return %2 : tensor<64x64xf32>
    })");
  EXPECT_EQ(barriers_of(program), (std::vector{true, false, true}));
}

TEST(Vulkan, IndependentChainsShareTheirBarriers) {
  const Program program = compile_text(R"(
    func.func @main(%x: tensor<64x64xf32>, %y: tensor<64x64xf32>) -> (tensor<64x64xf32>, tensor<64x64xf32>) {
      %0 = stablehlo.dot %x, %x : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
      %1 = stablehlo.dot %0, %x : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
      %2 = stablehlo.dot %y, %y : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
      %3 = stablehlo.dot %2, %y : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
      return %1, %3 : tensor<64x64xf32>, tensor<64x64xf32>
    })");
  EXPECT_EQ(program.arena_bytes, 2 * 64 * 64 * 4);
  EXPECT_EQ(barriers_of(program), (std::vector{true, false, true, false}));
}

TEST(Vulkan, ACountedLoopIsOneSubmission) {
  const Program program = compile_text(R"(
    func.func @main(%x: tensor<2048xi32>) -> tensor<2048xi32> {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<2048xi32> cond {
        %limit = stablehlo.constant dense<101> : tensor<i32>
        %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %one = stablehlo.constant dense<1> : tensor<i32>
        %next = stablehlo.add %i, %one : tensor<i32>
        %flipped = stablehlo.reverse %y, dims = [0] : tensor<2048xi32>
        stablehlo.return %next, %flipped : tensor<i32>, tensor<2048xi32>
      }
      return %0#1 : tensor<2048xi32>
    })");
  std::vector<int32_t> values(2048);
  std::iota(values.begin(), values.end(), 0);
  const Outcome outcome = run(program, values);
  EXPECT_EQ(outcome.submissions, 1);
  EXPECT_EQ(outcome.values, std::vector(values.rbegin(), values.rend()));
}

// Makes `trips` trips, or as many as x[0] if that is empty. Each negates x, and every second one also adds 1.
std::string loop_text(int size, const std::string& trips) {
  return fmt::format(R"(
    func.func @main(%x: {0}) -> {0} {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %first = stablehlo.slice %x [0:1] : ({0}) -> tensor<1xi32>
      %limit = {1}
      %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, {0} cond {{
        %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %next = stablehlo.add %i, %one : tensor<i32>
        %parity = stablehlo.and %i, %one : tensor<i32>
        %z = "stablehlo.case"(%parity) ({{
          %negated = stablehlo.negate %y : {0}
          stablehlo.return %negated : {0}
        }}, {{
          %ones = stablehlo.constant dense<1> : {0}
          %moved = stablehlo.subtract %ones, %y : {0}
          stablehlo.return %moved : {0}
        }}) : (tensor<i32>) -> {0}
        stablehlo.return %next, %z : tensor<i32>, {0}
      }}
      return %0#1 : {0}
    }})",
                     fmt::format("tensor<{}xi32>", size),
                     trips.empty() ? "stablehlo.reshape %first : (tensor<1xi32>) -> tensor<i32>"
                                   : "stablehlo.constant dense<" + trips + "> : tensor<i32>");
}

TEST(Vulkan, ASmallLoopIsOneLaunchUnlessAWatchdogCouldFire) {
  const auto repeats = [](const std::string& trips) {
    const Program program = compile(read_module(loop_text(4, trips), "test"), {.gpu = described_gpu("nvidia")});
    int64_t count = 0;
    for_each_step(program.steps, [&](const Step& step) {
      if (const auto* repeat = std::get_if<RepeatStep>(&step.action)) count += repeat->trips;
    });
    return count;
  };
  EXPECT_EQ(repeats("70000"), 0);
  EXPECT_GT(repeats("1000000000"), 1000);
}

TEST(Vulkan, TheHostDoesNotWaitForEachTripOrBranch) {
  constexpr int kLarge = 400'000;
  const Outcome counted = run(compile_text(loop_text(kLarge, "20")), std::vector<int32_t>(kLarge, 5));
  EXPECT_EQ(counted.submissions, 1);
  EXPECT_EQ(counted.values, std::vector<int32_t>(kLarge, 15));
  for (const int size : {4, kLarge}) {
    const Outcome outcome = run(compile_text(loop_text(size, "")), std::vector<int32_t>(size, 40));
    EXPECT_LE(outcome.submissions, 10);
    EXPECT_EQ(outcome.values, std::vector<int32_t>(size, 60));
  }
}

TEST(Vulkan, AGemmComputesItsPaddedAndWidenedOperands) {
  const Program program = compile_text(R"(
    func.func @main(%x: tensor<2x32x32x16xbf16>, %w: tensor<3x3x16x32xbf16>) -> tensor<2x32x32x32xbf16> {
      %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
          window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
          : (tensor<2x32x32x16xbf16>, tensor<3x3x16x32xbf16>) -> tensor<2x32x32x32xbf16>
      return %0 : tensor<2x32x32x32xbf16>
    })");
  EXPECT_EQ(program.steps.size(), 1);
  EXPECT_EQ(program.arena_bytes, 0);
}

TEST(Vulkan, LongWorkIsCutIntoDispatches) {
  const Program program = compile_text(R"(
    func.func @main(%x: tensor<8192x8192xf32>) -> tensor<8192x8192xf32> {
      %0 = stablehlo.dot %x, %x : (tensor<8192x8192xf32>, tensor<8192x8192xf32>) -> tensor<8192x8192xf32>
      return %0 : tensor<8192x8192xf32>
    })");
  const Step& step = program.steps.at(0);
  const auto& dispatch = std::get<DispatchStep>(step.action);
  EXPECT_LT(static_cast<double>(step.flops) * dispatch.most_at_once / dispatch.workgroups,
            1.01 * kMostOperationsAtOnce);
}

double operations_in(const Program& program) {
  double operations = 0;
  for (const Step& step : program.steps)
    operations += static_cast<double>(std::get<DispatchStep>(step.action).operations);
  return operations;
}

TEST(Vulkan, WorkThatIsNotFloatArithmeticCounts) {
  EXPECT_GT(operations_in(compile_text(R"(
    func.func @main(%x: tensor<8192x8192xi8>) -> tensor<8192x8192xi32> {
      %0 = stablehlo.dot %x, %x : (tensor<8192x8192xi8>, tensor<8192x8192xi8>) -> tensor<8192x8192xi32>
      return %0 : tensor<8192x8192xi32>
    })")),
            0x1p39);
  EXPECT_GT(operations_in(compile_text(R"(
    func.func @main(%x: tensor<16384xf32>) -> tensor<16384x16384xf32> {
      %0 = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<16384xf32>) -> tensor<16384x16384xf32>
      %1 = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<16384xf32>) -> tensor<16384x16384xf32>
      %2 = stablehlo.power %0, %1 : tensor<16384x16384xf32>
      return %2 : tensor<16384x16384xf32>
    })")),
            100 * 0x1p28);
  EXPECT_GT(operations_in(compile_text(R"(
    func.func @main(%x: tensor<33554432xi32>) -> tensor<33554432xi32> {
      %0 = "stablehlo.sort"(%x) ({
        ^bb0(%a: tensor<i32>, %b: tensor<i32>):
          %less = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %less : tensor<i1>
      }) : (tensor<33554432xi32>) -> tensor<33554432xi32>
      return %0 : tensor<33554432xi32>
    })")),
            100 * 0x1p25);
}

constexpr std::string_view kNegation = R"(
    func.func @main(%x: tensor<65536xi32>) -> tensor<65536xi32> {
      %0 = stablehlo.negate %x : tensor<65536xi32>
      return %0 : tensor<65536xi32>
    })";

TEST(Vulkan, SubmissionsAreCutByOperations) {
  Program program = compile_text(kNegation);
  auto& dispatch = std::get<DispatchStep>(program.steps.at(0).action);
  dispatch.most_at_once = dispatch.workgroups / 4;
  const std::vector<int32_t> ones(65536, 1);
  EXPECT_EQ(run(program, ones).submissions, 1);
  dispatch.operations = 3 * static_cast<int64_t>(kMostOperationsAtOnce);
  EXPECT_EQ(run(deserialize(serialize(program)), ones).submissions, 4);
  dispatch.operations = 0;  // As in the earliest files.
  const Outcome outcome = run(program, ones);
  EXPECT_EQ(outcome.submissions, 4);
  EXPECT_EQ(outcome.values, std::vector<int32_t>(65536, -1));
}

TEST(Vulkan, TransfersToAnIdleDeviceWithTheHostsMemoryAreNotStaged) {
  if (gpu().info().kind != "software") GTEST_SKIP() << "its memory may be its own";
  const std::vector<int32_t> values(10'000'000, 7);
  std::vector<int32_t> copy(values.size());
  const auto buffer = gpu().allocate(values.size() * 4);
  gpu().download(buffer->handle(), copy.data(), buffer->size());  // Waits for earlier tests' work.
  const uint64_t before = gpu().statistics().submissions;
  gpu().upload(buffer->handle(), values.data(), buffer->size());
  gpu().download(buffer->handle(), copy.data(), buffer->size());
  EXPECT_EQ(gpu().statistics().submissions, before);
  EXPECT_EQ(copy, values);
}

TEST(Vulkan, TemporariesAndScratchLieInSegments) {
  constexpr std::string_view kText = R"(
    func.func @main(%x: tensor<1000xi32>) -> tensor<1000xi32> {
      %0 = stablehlo.negate %x : tensor<1000xi32>
      %1 = stablehlo.multiply %x, %x : tensor<1000xi32>
      %2:2 = "stablehlo.sort"(%0, %1) ({
        ^bb0(%a: tensor<i32>, %b: tensor<i32>, %c: tensor<i32>, %d: tensor<i32>):
          %less = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %less : tensor<i1>
      }) : (tensor<1000xi32>, tensor<1000xi32>) -> (tensor<1000xi32>, tensor<1000xi32>)
      %3 = stablehlo.add %2#0, %2#1 : tensor<1000xi32>
      return %3 : tensor<1000xi32>
    })";
  std::vector<int32_t> values(1000);
  std::iota(values.begin(), values.end(), 0);
  std::vector<int32_t> expected;
  for (int32_t x = 999; x >= 0; --x) expected.push_back(x * x - x);
  for (const int64_t segment_bytes : {64, 5000, 9000}) {
    CompileOptions options = {.gpu = gpu().info().gpu};
    options.overrides["arena.segment_bytes"] = segment_bytes;
    const Program program = deserialize(serialize(compile(read_module(kText, "test"), options)));
    EXPECT_GE(program.arena_cuts.size(), 2);
    EXPECT_EQ(run(program, values).values, expected);
  }
}

TEST(Vulkan, FunctionsOfF32NeedNoF64) {
  const Program program = compile(read_module(R"(
    func.func @main(%x: tensor<9xf32>, %z: tensor<9xcomplex<f32>>) -> (tensor<9xf32>, tensor<9xcomplex<f32>>) {
      %0 = chlo.erf_inv %x : tensor<9xf32> -> tensor<9xf32>
      %1 = chlo.erfc %0 : tensor<9xf32> -> tensor<9xf32>
      %2 = chlo.lgamma %1 : tensor<9xf32> -> tensor<9xf32>
      %3 = stablehlo.log %z : tensor<9xcomplex<f32>>
      return %2, %3 : tensor<9xf32>, tensor<9xcomplex<f32>>
    })",
                                              "test"),
                                  {.gpu = GpuFeatures::portable()});
  EXPECT_EQ(program.target.find("shaderFloat64"), std::string::npos);
}

TEST(Vulkan, BuffersShareBlocksAndGiveThemBack) {
  gpu().allocate(1);
  const runtime::DeviceStatistics before = gpu().statistics();
  for (int round = 0; round < 3; ++round) {
    std::vector<std::shared_ptr<runtime::Buffer>> buffers;
    for (int i = 0; i < 1000; ++i) buffers.push_back(gpu().allocate(1000 + i));
  }
  EXPECT_EQ(gpu().statistics().driver_allocations, before.driver_allocations);
  EXPECT_EQ(gpu().statistics().bytes_in_use, before.bytes_in_use);
}

}  // namespace
}  // namespace canter
