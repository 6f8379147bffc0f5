// Each of the optimiser's passes alone: the ops that it finds, and those that it leaves.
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

TEST(BlockScans, CutsOnlyAScanWithTooFewLines) {
  const auto with_busy_lines = [](int64_t lines) {
    return Rewrite(kCumulativeSum, [&](Module& module) {
      find_scans(module);
      block_scans_of_few_lines(module, lines);
    });
  };
  EXPECT_EQ(with_busy_lines(1).after, "canter.scan");
  EXPECT_EQ(with_busy_lines(2).after, "pad canter.scan canter.scan pad add");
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

TEST(WidenAccumulation, SumsNarrowFloatsInF32) {
  const Rewrite rewrite(R"(!t = tensor<8x8xbf16>
    func.func @main(%x: !t, %y: !t) -> !t { %0 = stablehlo.dot %x, %y : (!t, !t) -> !t  return %0 : !t })",
                        widen_accumulation);
  EXPECT_EQ(rewrite.after, "convert convert dot_general convert");
  EXPECT_EQ(rewrite.find(Op::DotGeneral).type().dtype, DType::F32);
}

TEST(PairBfloats, SparesOnlyAProductWithQuantisedWeights) {
  const auto is_paired = [](const char* weights, bool spare_dequantised) {
    const std::string text = fmt::format(R"(!t = tensor<64x64xbf16> !w = tensor<64x64x{}>
      func.func @main(%x: !t, %w: !w) -> !t {{
        %0 = stablehlo.convert %w : (!w) -> !t
        %1 = stablehlo.dot %x, %0 : (!t, !t) -> !t
        return %1 : !t
      }})",
                                         weights);
    const Rewrite rewrite(text, [&](Module& module) { pair_bfloats(module, spare_dequantised); });
    return rewrite.find(Op::DotGeneral).attributes.flag("pairs");
  };
  EXPECT_TRUE(is_paired("i8", false));
  EXPECT_FALSE(is_paired("i8", true));
  EXPECT_TRUE(is_paired("bf16", true));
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
  EXPECT_EQ(rewrite.after, "sine dynamic_update_slice dynamic_update_slice");
}

TEST(HoistInvariants, ComputesOnceWhatNoTripChanges) {
  const Rewrite rewrite(counted_loop(5, "%same = stablehlo.sine %x : !t  %next = stablehlo.multiply %acc, %same : !t"),
                        hoist_invariants);
  EXPECT_EQ(rewrite.before, "while{sine multiply add}");
  EXPECT_EQ(rewrite.after, "sine while{multiply add}");
}

TEST(CountTrips, ReadsThemFromTheCounter) {
  EXPECT_EQ(Rewrite(counted_loop(7, kPutRow), count_trips).find(Op::While).attributes.integer("trips"), 7);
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
