// What the Vulkan runtime promises about submissions, barriers and memory.
#include <gtest/gtest.h>

#include <numeric>

#include "compiler/driver/compile.h"
#include "compiler/graph/reader/reader.h"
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
  const auto executable = gpu().load(program, prepare_routine, {});
  std::vector<int32_t> values(2048);
  std::iota(values.begin(), values.end(), 0);
  const auto input = gpu().allocate(values.size() * 4);
  const auto output = gpu().allocate(values.size() * 4);
  gpu().upload(input->handle(), values.data(), input->size());

  const uint64_t before = gpu().statistics().submissions;
  executable->run(std::array{input->handle(), output->handle()});
  EXPECT_EQ(gpu().statistics().submissions, before + 1);
  std::vector<int32_t> results(values.size());
  gpu().download(output->handle(), results.data(), output->size());
  EXPECT_EQ(results, std::vector(values.rbegin(), values.rend()));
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
