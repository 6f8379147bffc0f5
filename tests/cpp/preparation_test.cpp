// What is computed once from frozen weights: who shares it, how long it lasts, and what a file may say about it.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "abi/schema.h"
#include "compiler/driver/compile.h"
#include "compiler/graph/reader/reader.h"
#include "runtime/cpu/device.h"
#include "runtime/routines/registry.h"

namespace canter {
namespace {

constexpr int64_t kSide = 256;

// x @ (w * w), where w is frozen.
Program product_of(int64_t rows) {
  const std::string text = fmt::format(R"(
    func.func @main(%x: tensor<{0}x{1}xf32>, %w: tensor<{1}x{1}xf32> {{canter.frozen = true}}) -> tensor<{0}x{1}xf32> {{
      %squares = stablehlo.multiply %w, %w : tensor<{1}x{1}xf32>
      %y = stablehlo.dot %x, %squares : (tensor<{0}x{1}xf32>, tensor<{1}x{1}xf32>) -> tensor<{0}x{1}xf32>
      return %y : tensor<{0}x{1}xf32>
    }})",
                                       rows, kSide);
  return compile(read_module(text, "product"));
}

std::unique_ptr<runtime::Executable> load(int64_t rows) {
  return runtime::cpu_device().load(product_of(rows), prepare_routine, {});
}

runtime::Prepared prepare(const runtime::Executable& executable, std::vector<float>& weights) {
  return executable.prepare(std::array<runtime::FrozenArgument, 2>{{{}, {weights.data(), &weights}}});
}

TEST(Preparations, KeepOnlyThePanels) {
  std::vector<float> weights(kSide * kSide, 2);
  const auto executable = load(20);
  const runtime::Prepared prepared = prepare(*executable, weights);
  ASSERT_EQ(prepared.size(), 2);
  EXPECT_EQ(prepared[0], nullptr);
  EXPECT_EQ(prepared[1]->size(), weights.size() * sizeof(float));

  weights.assign(weights.size(), 0);
  std::vector<float> x(20 * kSide, 1);
  std::vector<float> y(x.size());
  executable->run(std::array<void*, 3>{x.data(), weights.data(), y.data()}, nullptr, &prepared);
  EXPECT_EQ(y, std::vector<float>(y.size(), 4 * kSide));
}

TEST(Preparations, AreSharedAmongShapesButNotAmongWeights) {
  std::vector<float> first(kSide * kSide);
  std::vector<float> second(kSide * kSide);
  const auto few_rows = load(20);
  const auto many_rows = load(500);
  runtime::Prepared prepared = prepare(*few_rows, first);
  EXPECT_EQ(prepare(*many_rows, first).back(), prepared.back());
  EXPECT_NE(prepare(*few_rows, second).back(), prepared.back());

  const std::weak_ptr<const Allocation> panels = prepared.back();
  prepared.clear();
  EXPECT_TRUE(panels.expired());
}

TEST(Preparations, MayNotNameTheMemoryOfARunOrALaterResult) {
  const schema::Code code = schema::from_program(product_of(20));
  EXPECT_EQ(schema::to_program(code).preparations.size(), 2);
  for (const schema::Address address : {schema::Address{schema::Space::Arena}, {schema::Space::Prepared, 1}}) {
    schema::Code damaged = code;
    damaged.preparations[0].step.addresses[1] = address;
    EXPECT_THROW(schema::to_program(damaged), Error);
  }
}

}  // namespace
}  // namespace canter
