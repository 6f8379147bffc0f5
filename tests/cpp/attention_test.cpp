// The passes that fuse attention, with tunings that no CPU has, against the evaluator.
#include <cmath>

#include "compiler/graph/eval/evaluator.h"
#include "compiler/graph/legalize/pipeline.h"
#include "compiler/graph/optimize/passes.h"
#include "compiler/graph/reader/reader.h"
#include "testing/errors.h"

namespace canter {
namespace {

// Two heads of one query each see the first 300 of 1024 keys. It also returns the rows' sums.
constexpr std::string_view kDecode = R"(!q = tensor<2x8xf32> !k = tensor<1024x2x8xf32> !s = tensor<2x1024xf32>
  !row = tensor<2xf32> !f = tensor<f32>
  func.func @main(%q: !q, %k: !k, %v: !k) -> (!q, !row) {
    %products = stablehlo.dot_general %q, %k, batching_dims = [0] x [1], contracting_dims = [1] x [2] : (!q, !k) -> !s
    %keys = stablehlo.iota dim = 1 : tensor<2x1024xi32>
    %position = stablehlo.constant dense<300> : tensor<2x1024xi32>
    %seen = stablehlo.compare LT, %keys, %position : (tensor<2x1024xi32>, tensor<2x1024xi32>) -> tensor<2x1024xi1>
    %hidden = stablehlo.constant dense<0xFF800000> : !s
    %scores = stablehlo.select %seen, %products, %hidden : tensor<2x1024xi1>, !s
    %lowest = stablehlo.constant dense<0xFF800000> : !f
    %maximum = stablehlo.reduce(%scores init: %lowest) applies stablehlo.maximum across dimensions = [1] : (!s, !f) -> !row
    %maxima = stablehlo.broadcast_in_dim %maximum, dims = [0] : (!row) -> !s
    %shifted = stablehlo.subtract %scores, %maxima : !s
    %powers = stablehlo.exponential %shifted : !s
    %zero = stablehlo.constant dense<0.0> : !f
    %sum = stablehlo.reduce(%powers init: %zero) applies stablehlo.add across dimensions = [1] : (!s, !f) -> !row
    %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : (!row) -> !s
    %weights = stablehlo.divide %powers, %sums : !s
    %0 = stablehlo.dot_general %weights, %v, batching_dims = [0] x [1], contracting_dims = [1] x [0] : (!s, !k) -> !q
    return %0, %sum : !q, !row
  })";

Literal wavy(const Type& type, double frequency) {
  std::vector<std::byte> bytes;
  for (int64_t i = 0; i < type.size(); ++i) {
    const double value = std::sin(frequency * static_cast<double>(i));
    append_element(bytes, type.dtype, Literal::splat({type.dtype, {}}, value).bits(0));
  }
  return {type, std::move(bytes)};
}

// Checks that the passes keep the results, and returns the number of keys in a row of each Attention that they leave.
Ints fused_row_lengths(const AttentionTuning& tuning) {
  Module module = read_module(kDecode, "test");
  Dump dump("", {.verify = true});
  lower_to_core(module, "main", {}, dump);
  const Function& function = module.functions[0];
  std::vector<Literal> arguments;
  for (const Value parameter : function.body.parameters)
    arguments.push_back(wavy(parameter.type(), 0.37 + 0.2 * static_cast<double>(arguments.size())));
  const std::vector<Literal> expected = evaluate(function, arguments);

  run_pass(dump, "fuse", module, [&](Module& it) { fuse_attention(it, tuning); });
  run_pass(dump, "share", module, share_softmax_statistics);
  run_pass(dump, "simplify", module, simplify);
  const std::vector<Literal> actual = evaluate(function, arguments);
  for (size_t result = 0; result < expected.size(); ++result) {
    for (int64_t i = 0; i < expected[result].type().size(); ++i) {
      const double wanted = expected[result].real(i);
      EXPECT_NEAR(actual[result].real(i), wanted, 1e-6 * (1 + std::abs(wanted))) << result << ", " << i;
    }
  }

  Ints lengths;
  walk(function.body, [&](const Node& node) {
    if (node.op == Op::Attention) lengths.push_back(node.operands[0].shape().back());
  });
  return lengths;
}

TEST(FuseAttention, GivesTheSumsFromTheSameOp) {
  EXPECT_EQ(fused_row_lengths({.least_rows = 1, .most_depth = 8}), Ints{1024});
}

// The last two parts have no visible key.
TEST(FuseAttention, SplitsTheKeysToKeepTheDeviceBusy) {
  EXPECT_EQ(fused_row_lengths({.least_rows = 1, .most_depth = 8, .busy_tiles = 8}), (Ints{1024, 256}));
}

TEST(FuseAttention, LeavesWhatTheTuningRulesOut) {
  EXPECT_EQ(fused_row_lengths({.least_rows = 2, .most_depth = 8}), Ints());
  EXPECT_EQ(fused_row_lengths({.least_rows = 1, .most_depth = 7}), Ints());
  EXPECT_EQ(fused_row_lengths({.least_rows = 1, .most_depth = 8, .least_bytes = 8193}), Ints());
}

}  // namespace
}  // namespace canter
