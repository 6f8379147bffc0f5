// The shape of what the passes leave. Their results' values are tested by running programs.
#include <algorithm>
#include <cmath>

#include "compiler/graph/legalize/pipeline.h"
#include "compiler/graph/reader/reader.h"
#include "testing/errors.h"

namespace canter {
namespace {

Module lowered(std::string_view text, const std::vector<Attribute>& arguments = {}) {
  Module module = read_module(text, "p.mlir");
  Dump dump("", {.verify = true});
  lower_to_core(module, "main", arguments, dump);
  return module;
}

// The ops that remain of a function from one `type` to another, whose body leaves its result in %y.
std::string ops_of(std::string_view body, std::string_view type = "tensor<2x3xf32>") {
  const Module module =
      lowered(fmt::format("!t = {}\nfunc.func @main(%x: !t) -> !t {{ {} return %y : !t }}", type, body));
  std::string names;
  walk(module.functions[0].body,
       [&](const Node& node) { names.append(names.empty() ? "" : " ").append(info(node.op).name); });
  return names;
}

TEST(Simplify, CancelsViews) {
  EXPECT_EQ(ops_of(R"(%0 = stablehlo.transpose %x, dims = [1, 0] : (!t) -> tensor<3x2xf32>
                      %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<3x2xf32>) -> !t
                      %2 = stablehlo.reshape %1 : (!t) -> tensor<6xf32>
                      %3 = stablehlo.reshape %2 : (tensor<6xf32>) -> !t
                      %4 = stablehlo.concatenate %3, %x, dim = 0 : (!t, !t) -> tensor<4x3xf32>
                      %y = stablehlo.slice %4 [2:4, 0:3] : (tensor<4x3xf32>) -> !t)"),
            "");
}

TEST(Simplify, SharesEqualNodesAndDropsDeadOnes) {
  EXPECT_EQ(ops_of(R"(%0 = stablehlo.sine %x : !t  %1 = stablehlo.sine %x : !t  %2 = stablehlo.cosine %x : !t
                      %y = stablehlo.add %0, %1 : !t)"),
            "sine add");
}

TEST(Simplify, KeepsTheSumThatChangesTheSignOfZero) {
  const char* body = "%c = stablehlo.constant dense<{}> : !t  %y = stablehlo.add %x, %c : !t";
  EXPECT_EQ(ops_of(fmt::format(fmt::runtime(body), "0.0")), "constant add");
  EXPECT_EQ(ops_of(fmt::format(fmt::runtime(body), "-0.0")), "");
}

TEST(Simplify, FoldsSplatsOfAnySize) {
  EXPECT_EQ(ops_of(R"(%c = stablehlo.constant dense<4.0> : tensor<f32>
                      %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<f32>) -> !t
                      %y = stablehlo.sqrt %0 : !t)",
                   "tensor<100000x100000xf32>"),
            "constant");
}

TEST(Simplify, DropsCarriesThatNeverChange) {
  const Module module = lowered(R"(!t = tensor<i32>
    func.func @main(%x: !t, %n: !t) -> (!t, !t) {
      %0:2 = stablehlo.while(%i = %x, %limit = %n) : !t, !t
        cond { %more = stablehlo.compare LT, %i, %limit : (!t, !t) -> tensor<i1>  stablehlo.return %more : tensor<i1> }
        do { %next = stablehlo.add %i, %i : !t  stablehlo.return %next, %limit : !t, !t }
      return %0#0, %0#1 : !t, !t
    })");
  const Region& body = module.functions[0].body;
  EXPECT_EQ(body.nodes[0]->operands, Values{body.parameters[0]});
  EXPECT_EQ(body.results[1], body.parameters[1]);
}

TEST(Lowering, KeepsTheBytesAtTheFunctionsEdge) {
  const Module module =
      lowered(R"(!t = tuple<tensor<3xcomplex<f64>>, !stablehlo.token, tensor<2x!quant.uniform<u8:f32, 0.5:3>>>
                                   func.func @main(%x: !t) -> !t { return %x : !t })");
  EXPECT_EQ(to_string(types_of(module.functions[0].body.parameters)), "(tensor<3x2xf64>, tensor<0xi1>, tensor<2xui8>)");
  EXPECT_EQ(types_of(module.functions[0].body.results), types_of(module.functions[0].body.parameters));
}

TEST(Lowering, TakesALongChainWithoutRecursing) {
  constexpr int kLength = 200'000;
  std::string body = "%0 = stablehlo.sine %x : !t\n";
  for (int i = 1; i < kLength; ++i) body += fmt::format("%{} = stablehlo.sine %{} : !t\n", i, i - 1);
  const std::string names = ops_of(fmt::format("{} %y = stablehlo.sine %{} : !t", body, kLength - 1));
  EXPECT_EQ(std::ranges::count(names, ' '), kLength);
}

TEST(Lowering, GivesAnOpWithoutAPlaceItsCallers) {
  Module module = read_module(R"(!t = tensor<f32>
    func.func @f(%x: !t) -> !t { %y = stablehlo.sine %x : !t return %y : !t }
    func.func @main(%x: !t) -> !t { %y = call @f(%x) : (!t) -> !t loc("model.py":7:1) return %y : !t })",
                              "p.mlir");
  module.functions[0].body.nodes[0]->location = module.new_location({.name = "sin"});
  Dump dump;
  lower_to_core(module, "main", {}, dump);
  EXPECT_EQ(to_string(module.functions[0].body.nodes[0]->location), "model.py:7:1");
}

// Functions that each call the next `calls` times.
std::string call_tree(int depth, int calls) {
  std::string text =
      fmt::format("func.func @f{}() {{ return }}\nfunc.func @main() {{ call @f0() : () -> () return }}\n", depth);
  for (int i = 0; i < depth; ++i) {
    text += fmt::format("func.func @f{}() {{", i);
    for (int call = 0; call < calls; ++call) text += fmt::format(" call @f{}() : () -> ()", i + 1);
    text += " return }\n";
  }
  return text;
}

TEST(Lowering, RefusesCallsThatWouldNotEnd) {
  EXPECT_TRUE(fails_with(ErrorKind::Exhausted, "once inlined", [] { lowered(call_tree(60, 2)); }));
  EXPECT_TRUE(fails_with(ErrorKind::Exhausted, "nest more than", [] { lowered(call_tree(5000, 1)); }));
  EXPECT_TRUE(fails_with(ErrorKind::Unsupported, "p.mlir:1:21: func.call: @main is recursive",
                         [] { lowered("func.func @main() { call @main() : () -> () return }"); }));
}

TEST(Lowering, RefusesStepsThatAreTooLarge) {
  EXPECT_TRUE(fails_with(ErrorKind::Exhausted, "computing this would take a tensor<281474976710656x", [] {
    lowered(R"(!x = tensor<281474976710656xcomplex<f32>>
      func.func @main(%x: !x) -> !x {
        %y = stablehlo.fft %x, type = FFT, length = [281474976710656] : (!x) -> !x
        return %y : !x })");
  }));
  EXPECT_TRUE(fails_with(ErrorKind::Exhausted, "it has 1 rows in 2147483648 groups", [] {
    lowered(R"(!x = tensor<1x1xf32> !sizes = tensor<2147483648xi64> !y = tensor<2147483648x1x1xf32>
      func.func @main(%x: !x, %sizes: !sizes) -> !y {
        %y = "chlo.ragged_dot"(%x, %x, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
          lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]>} : (!x, !x, !sizes) -> !y
        return %y : !y })");
  }));
}

TEST(Lowering, RefusesWhatNeedsSeveralDevices) {
  EXPECT_TRUE(fails_with(ErrorKind::Unsupported, "collective_permute: it joins several devices", [] {
    ops_of(
        R"(%y = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>} : (!t) -> !t)");
  }));
}

TEST(Lowering, ChecksDynamicSizesOnceTheyAreKnown) {
  const char* text = R"(!t = tensor<?xf32>
                        func.func @main(%a: !t, %b: !t) -> !t { %y = stablehlo.add %a, %b : !t return %y : !t })";
  const Type two(DType::F32, {2});
  EXPECT_EQ(lowered(text, {two, two}).functions[0].body.results[0].type(), two);
  EXPECT_TRUE(fails_with(ErrorKind::Invalid, "add: the shapes must be the same",
                         [&] { lowered(text, {two, Type(DType::F32, {3})}); }));
  EXPECT_TRUE(fails_with(ErrorKind::Invalid, "its sizes must be given", [&] { lowered(text); }));
}

TEST(Floats, EveryNarrowEncodingSurvivesARoundTrip) {
  for (auto dtype = DType::F4E2M1FN; dtype <= DType::BF16; dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    for (uint64_t bits = 0; bits < uint64_t{1} << bit_width(dtype); ++bits) {
      const double value = decode_float(dtype, bits);
      if (std::isnan(value)) continue;
      ASSERT_EQ(encode_float(dtype, value), bits) << info(dtype).name;
    }
  }
}

TEST(Floats, RoundToEvenAndOverflowAsTheirFormatSays) {
  const auto rounded = [](DType dtype, double value) { return decode_float(dtype, encode_float(dtype, value)); };
  EXPECT_EQ(rounded(DType::F16, 2049), 2048);
  EXPECT_EQ(rounded(DType::F16, 2051), 2052);
  EXPECT_EQ(rounded(DType::F16, 65520), HUGE_VAL);
  EXPECT_EQ(rounded(DType::F8E4M3FN, 464), 448);
  EXPECT_TRUE(std::isnan(rounded(DType::F8E4M3FN, 465)));
  EXPECT_EQ(rounded(DType::F4E2M1FN, -1e9), -6);
  EXPECT_EQ(encode_float(DType::F8E5M2FNUZ, -1e-30), 0);
}

}  // namespace
}  // namespace canter
