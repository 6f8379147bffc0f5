// Each of the optimiser's passes alone: the ops that it finds, and those that it leaves.
#include "compiler/graph/ir/counter.h"
#include "compiler/graph/legalize/pipeline.h"
#include "compiler/graph/optimize/passes.h"
#include "compiler/graph/reader/reader.h"
#include "testing/errors.h"

namespace canter {
namespace {

class Rewrite {
 public:
  // Runs `pass` on the core of the program's main function.
  Rewrite(std::string_view text, const std::function<void(Module&)>& pass) : module_(read_module(text, "test")) {
    Dump dump("", {.verify = true});
    lower_to_core(module_, "main", {}, dump);
    before = ops();
    run_pass(dump, "pass", module_, pass);
    run_pass(dump, "simplify", module_, simplify);
    after = ops();
  }

  const Node& find(Op op) const {
    const Node* found = nullptr;
    walk(module_.functions[0].body, [&](const Node& node) { found = node.op == op ? &node : found; });
    expect(found != nullptr, "the op is there");
    return *found;
  }

  std::string before, after;  // The ops that do work, without those of combiners. A loop's are in braces.

 private:
  std::string ops() const { return ops_in(module_.functions[0].body); }

  static std::string ops_in(const Region& region) {
    std::string names;
    for (const Node* node : region.nodes) {
      if (node->op == Op::Constant || info(node->op).kind == OpKind::View) continue;
      names.append(names.empty() ? "" : " ").append(info(node->op).name);
      if (node->op == Op::While) names += "{" + ops_in(node->regions[1]) + "}";
    }
    return names;
  }

  Module module_;
};

// A loop from 0 to `trips` that carries %acc, a !t that starts as %x, and leaves its next value in %next.
std::string counted_loop(int trips, std::string_view body) {
  return fmt::format(R"(!t = tensor<5x8xf32> !row = tensor<1x8xf32> !i = tensor<i32>
    func.func @main(%x: !t, %row: !row) -> !t {{
      %zero = stablehlo.constant dense<0> : !i
      %one = stablehlo.constant dense<1> : !i
      %limit = stablehlo.constant dense<{}> : !i
      %0:2 = stablehlo.while(%i = %zero, %acc = %x) : !i, !t cond {{
        %more = stablehlo.compare LT, %i, %limit : (!i, !i) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        {}
        %later = stablehlo.add %i, %one : !i
        stablehlo.return %later, %next : !i, !t
      }}
      return %0#1 : !t
    }})",
                     trips, body);
}

constexpr std::string_view kPutRow =
    "%next = stablehlo.dynamic_update_slice %acc, %row, %i, %zero : (!t, !row, !i, !i) -> !t";

constexpr std::string_view kCumulativeSum = R"(!t = tensor<1000xf32>
  func.func @main(%x: !t) -> !t {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %0 = "stablehlo.reduce_window"(%x, %zero) ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %sum = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %sum : tensor<f32>
    }) {window_dimensions = array<i64: 1000>, padding = dense<[[999, 0]]> : tensor<1x2xi64>} : (!t, tensor<f32>) -> !t
    return %0 : !t
  })";

TEST(FindScans, MakesAGrowingWindowAScan) {
  const Rewrite rewrite(kCumulativeSum, find_scans);
  EXPECT_EQ(rewrite.before, "reduce_window");
  EXPECT_EQ(rewrite.after, "canter.scan");
}

TEST(BlockScans, CutsOnlyAScanWithTooFewLinesThatNoWorkgroupTakes) {
  const auto with_busy_lines = [](std::string_view source, int64_t lines) {
    return Rewrite(source, [&](Module& module) {
      find_scans(module);
      block_scans_of_few_lines(module, lines);
    });
  };
  std::string product(kCumulativeSum);
  product.replace(product.find("add"), 3, "multiply").replace(product.find("0.0"), 3, "1.0");
  EXPECT_EQ(with_busy_lines(product, 1).after, "canter.scan");
  EXPECT_EQ(with_busy_lines(product, 2).after, "pad canter.scan canter.scan pad multiply");
  EXPECT_EQ(with_busy_lines(kCumulativeSum, 2).after, "canter.scan");
}

TEST(AddInPlace, UpdatesTheOtherTermInsteadOfZeros) {
  const Rewrite rewrite(R"(!t = tensor<1000xf32> !one = tensor<1xf32>
    func.func @main(%x: !t, %y: !one, %i: tensor<i32>) -> !t {
      %zeros = stablehlo.constant dense<0.0> : !t
      %0 = stablehlo.dynamic_update_slice %zeros, %y, %i : (!t, !one, tensor<i32>) -> !t
      %1 = stablehlo.add %x, %0 : !t
      return %1 : !t
    })",
                        add_in_place);
  EXPECT_EQ(rewrite.before, "dynamic_update_slice add");
  EXPECT_EQ(rewrite.after, "dynamic_slice add dynamic_update_slice");
}

TEST(ChooseUpdates, MovesTheChoiceIntoTheUpdate) {
  const Rewrite rewrite(R"(!t = tensor<1000xf32> !one = tensor<1xf32>
    func.func @main(%x: !t, %y: !one, %i: tensor<i32>, %wanted: tensor<i1>) -> !t {
      %0 = stablehlo.dynamic_update_slice %x, %y, %i : (!t, !one, tensor<i32>) -> !t
      %1 = stablehlo.select %wanted, %0, %x : tensor<i1>, !t
      return %1 : !t
    })",
                        choose_updates);
  EXPECT_EQ(rewrite.before, "dynamic_update_slice select");
  EXPECT_EQ(rewrite.after, "dynamic_slice select dynamic_update_slice");
}

Rewrite widened(std::string_view text, const Target& target) {
  return {text, [&](Module& module) { widen_accumulation(module, target); }};
}

// A product of bf16s, whose weights are converted from `weights`.
std::string bfloat_product(const char* weights) {
  return fmt::format(R"(!x = tensor<32x63xbf16> !w = tensor<63x64x{}> !rounded = tensor<63x64xbf16>
    func.func @main(%x: !x, %w: !w) -> tensor<32x64xbf16> {{
      %0 = stablehlo.convert %w : (!w) -> !rounded
      %1 = stablehlo.dot %x, %0 : (!x, !rounded) -> tensor<32x64xbf16>
      return %1 : tensor<32x64xbf16>
    }})",
                     weights);
}

TEST(WidenAccumulation, SumsNarrowFloatsInF32) {
  const Rewrite rewrite = widened(bfloat_product("bf16"), {});
  EXPECT_EQ(rewrite.after, "convert convert dot_general convert");
  EXPECT_EQ(rewrite.find(Op::DotGeneral).type().dtype, DType::F32);
}

TEST(WidenAccumulation, LeavesOperandsToADotInstructionUnlessTheInt8ScheduleTakesThem) {
  const auto operand_type = [](const char* weights, bool int8_activations) {
    const Target target = {.dots = {kDotI16, kDotBf16}, .int8_activations = int8_activations};
    return widened(bfloat_product(weights), target).find(Op::DotGeneral).operands[0].dtype();
  };
  EXPECT_EQ(operand_type("i8", false), DType::BF16);
  EXPECT_EQ(operand_type("i8", true), DType::F32);
  EXPECT_EQ(operand_type("bf16", true), DType::BF16);
}

TEST(LayOutWords, MakesKEvenAndPutsTheSmallerOperandInMemory) {
  const Rewrite rewrite(bfloat_product("bf16"), [](Module& module) {
    widen_accumulation(module, {.dots = {kDotBf16}});
    lay_out_words(module, {.dots = {kDotBf16}});
  });
  EXPECT_EQ(rewrite.after, "pad pad dot_general convert");
  EXPECT_EQ(rewrite.find(Op::Materialize).type(), Type(DType::BF16, {32, 32, 2}));
  EXPECT_EQ(rewrite.find(Op::DotGeneral).operands[1].type(), Type(DType::BF16, {32, 64, 2}));
}

TEST(SplitReductions, SumsALongVectorInParts) {
  const Rewrite rewrite(R"(func.func @main(%x: tensor<1048576xf32>) -> tensor<f32> {
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
          : (tensor<1048576xf32>, tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    })",
                        split_reductions);
  EXPECT_EQ(rewrite.before, "reduce");
  EXPECT_EQ(rewrite.after, "reduce reduce");
}

TEST(LowerConvolutions, MakesPaddingAPad) {
  const Rewrite rewrite(R"(!t = tensor<1x16x4xf32> !w = tensor<3x4x4xf32>
    func.func @main(%x: !t, %w: !w) -> !t {
      %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[1, 1]]}
          {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (!t, !w) -> !t
      return %0 : !t
    })",
                        lower_convolutions);
  EXPECT_EQ(rewrite.before, "convolution");
  EXPECT_EQ(rewrite.after, "pad convolution");
}

TEST(ConcatenateInPlace, WritesEachLargePartWhereItGoes) {
  const Rewrite rewrite(R"(!t = tensor<50000xf32>
    func.func @main(%x: !t) -> tensor<100000xf32> {
      %0 = stablehlo.sine %x : !t
      %1 = stablehlo.concatenate %0, %x, dim = 0 : (!t, !t) -> tensor<100000xf32>
      return %1 : tensor<100000xf32>
    })",
                        concatenate_in_place);
  EXPECT_EQ(rewrite.before, "sine concatenate");
  EXPECT_EQ(rewrite.after, "sine canter.undefined dynamic_update_slice dynamic_update_slice");
}

TEST(HoistInvariants, ComputesOnceWhatNoTripChanges) {
  const Rewrite rewrite(counted_loop(5, "%same = stablehlo.sine %x : !t  %next = stablehlo.multiply %acc, %same : !t"),
                        hoist_invariants);
  EXPECT_EQ(rewrite.before, "while{sine multiply add}");
  EXPECT_EQ(rewrite.after, "sine while{multiply add}");
}

TEST(NarrowToPicks, StopsWhereAnotherReaderNeedsEveryRow) {
  const auto rows_multiplied = [](std::string_view other_result) {
    const Rewrite rewrite(fmt::format(R"(!t = tensor<16x8xf32> !row = tensor<1x8xf32> !i = tensor<i32>
      func.func @main(%x: !t, %w: tensor<8x8xf32>, %i: !i) -> (!row, !t) {{
        %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!t, tensor<8x8xf32>) -> !t
        %z = stablehlo.add %x, %y : !t
        %row = stablehlo.dynamic_slice %z, %i, %i, sizes = [1, 8] : (!t, !i, !i) -> !row
        return %row, {} : !row, !t
      }})",
                                      other_result),
                          narrow_to_picks);
    return rewrite.find(Op::DotGeneral).type().shape[0];
  };
  EXPECT_EQ(rows_multiplied("%x"), 1);
  EXPECT_EQ(rows_multiplied("%y"), 16);
}

TEST(CounterOf, GivesALoopsTrips) {
  const Rewrite rewrite(counted_loop(7, kPutRow), simplify);
  EXPECT_EQ(counter_of(rewrite.find(Op::While)).value_or(Counter{}).trips, 7);
}

TEST(SkipOverwrittenInits, NeedsATripForEveryRow) {
  const auto keeps_init = [](int trips) {
    const Rewrite rewrite(counted_loop(trips, kPutRow), skip_overwritten_inits);
    return rewrite.find(Op::While).operands[1].node->op == Op::Parameter;
  };
  EXPECT_FALSE(keeps_init(5));
  EXPECT_TRUE(keeps_init(4));
}

TEST(PassRunner, NamesThePassThatBreaksTheGraph) {
  const std::string text = counted_loop(5, kPutRow);
  const auto drop_definitions = [](Module& module) {
    std::erase_if(module.functions[0].body.nodes, [](const Node* node) { return node->op == Op::Constant; });
  };
  const auto change_type = [](Module& module) { module.functions[0].body.nodes.back()->types[1].shape = {3}; };
  EXPECT_TRUE(fails_with(ErrorKind::Internal, "that is not in scope", [&] { Rewrite(text, drop_definitions); }));
  EXPECT_TRUE(fails_with(ErrorKind::Internal, "after pass: ", [&] { Rewrite(text, change_type); }));
}

}  // namespace
}  // namespace canter
