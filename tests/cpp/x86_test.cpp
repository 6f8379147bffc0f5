// Canter's own code generator for AVX-512: what it leaves to LLVM, and that the two give the same bits.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "compiler/emit/llvm/targets.h"
#include "compiler/emit/x86/generate.h"
#include "compiler/emit/x86/passes.h"
#include "compiler/graph/reader/reader.h"
#include "compiler/kernel/index.h"
#include "testing/run.h"

namespace canter::cpu {
namespace {

// Stores `function` of one vector.
Procedure storing(Scalar type, int lanes, const std::function<Expr(Expr)>& function) {
  Procedure procedure(std::make_shared<kernel::Pool>(), 2, {"test"});
  const Expr lane = procedure.pool->lane(lanes);
  procedure.body = {{.stores = {{0, lane, function(load(1, type, lanes, lane)), procedure.pool->boolean(true)}}}};
  return procedure;
}

TEST(X86, WritesOnlyForAvx512) {
  EXPECT_TRUE(x86::generates_for(cpu_target("x86-64-v4")));
  EXPECT_FALSE(x86::generates_for(cpu_target("x86-64-v3")));
  EXPECT_FALSE(x86::generates_for(cpu_target("x86-64-v4+nobmi2")));
  EXPECT_FALSE(x86::generates_for(cpu_target("aarch64")));
}

TEST(X86, TakesVectorsThatAreWiderThanARegister) {
  const auto through_doubles = [](Expr x) { return cast(unary(Kind::Sqrt, cast(x, Scalar::F64)), Scalar::I8); };
  EXPECT_TRUE(x86::generate(storing(Scalar::I8, 64, through_doubles), cpu_target("x86-64-v4")).code);
}

TEST(X86, SaysWhatItLeavesToLlvm) {
  const x86::Generated generated =
      x86::generate(storing(Scalar::I32, 16, [](Expr x) { return x / (x + 1); }), cpu_target("x86-64-v4"));
  EXPECT_FALSE(generated.code);
  EXPECT_EQ(generated.declined, "the division of a vector of integers");
}

// The bytes are those of GNU as.
TEST(X86, EncodesTheAwkwardAddresses) {
  using namespace x86;
  const auto encoded = [](const Instruction& instruction, size_t length) {
    const Bytes image = encode({instruction}, {}).image;
    return fmt::format("{:02x}", fmt::join(std::span(reinterpret_cast<const uint8_t*>(image.data()), length), " "));
  };
  EXPECT_EQ(encoded({.opcode = general::kMov, .address = {kR12}, .result = kRax}, 4), "49 8b 04 24");
  EXPECT_EQ(encoded({.opcode = general::kMov, .address = {kR12 + 1, kR12, 8}, .result = kRax}, 5), "4b 8b 44 e5 00");

  Instruction add = {
      .opcode = vector::add(4), .width = 64, .inputs = {kXmm0 + 17}, .address = {kRbp}, .result = kXmm0 + 31};
  add.address.displacement = 128;
  EXPECT_EQ(encoded(add, 7), "62 61 75 40 fe 7d 02");
  add.address.displacement = 132;
  EXPECT_EQ(encoded(add, 10), "62 61 75 40 fe bd 84 00 00 00");
  add.broadcasts = true;
  EXPECT_EQ(encoded(add, 7), "62 61 75 50 fe 7d 21");
}

// A loop whose every value takes the place of the next, after `step` of it and its neighbour.
std::string rotating_loop(int count, std::string_view element, std::string_view shape, std::string_view step) {
  std::string text = fmt::format("!t = tensor<{}{}> !n = tensor<i32>\n", shape, element);
  const std::string types = fmt::format("{}", fmt::join(std::vector<std::string_view>(count, "!t"), ", "));
  std::string firsts, state, body, nexts, results;
  for (int i = 0; i < count; ++i) {
    firsts +=
        fmt::format("%c{} = stablehlo.constant dense<{}{}> : !t\n", i, 7 * i + 3, element[0] == 'f' ? ".0e4" : "");
    state += fmt::format(", %x{0} = %c{0}", i);
    body += fmt::format(fmt::runtime(step), fmt::arg("i", i), fmt::arg("j", (i + 3) % count));
    nexts += i % 4 == 0 ? fmt::format(", %x{}", (i + 1) % count) : fmt::format(", %y{}", (i + 1) % count);
    results += fmt::format("{}%r#{}", i == 0 ? "" : ", ", i + 1);
  }
  return text + fmt::format(R"(func.func @main() -> ({0}) {{
    {1}
    %zero = stablehlo.constant dense<0> : !n
    %r:{6} = stablehlo.while(%k = %zero{2}) : !n, {0} cond {{
      %end = stablehlo.constant dense<11> : !n
      %more = stablehlo.compare LT, %k, %end : (!n, !n) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    }} do {{
      %one = stablehlo.constant dense<1> : !n
      %next = stablehlo.add %k, %one : !n
      {3}
      stablehlo.return %next{4} : !n, {0}
    }}
    return {5} : {0}
  }})",
                            types, firsts, state, body, nexts, results, count + 1);
}

void expect_same_bits(const std::string& text) {
  const std::vector<Literal> own = compile_and_run(read_module(text, "test"), {});
  const std::vector<Literal> llvms = compile_and_run(read_module(text, "test"), {}, {.overrides = {{"emit.llvm", 1}}});
  for (size_t i = 0; i < own.size(); ++i) EXPECT_TRUE(std::ranges::equal(own[i].bytes(), llvms[i].bytes())) << i;
}

TEST(X86, SpillsLoopsWithMoreStateThanRegisters) {
  if (!x86::generates_for(cpu_target("native"))) GTEST_SKIP() << "this CPU has no AVX-512";
  // Remainders of floats call the C library, and those of integers take particular registers.
  constexpr std::string_view kStep = R"(%a{i} = stablehlo.remainder %x{i}, %x{j} : !t
    %y{i} = stablehlo.add %a{i}, %x{i} : !t
  )";
  for (const int count : {5, 14, 31, 45}) {
    SCOPED_TRACE(count);
    expect_same_bits(rotating_loop(count, "i64", "", kStep));
    expect_same_bits(rotating_loop(count, "f32", "", kStep));
    expect_same_bits(rotating_loop(count, "f32", "16x", kStep));
    expect_same_bits(rotating_loop(count, "f64", "19x", kStep));
  }
}

}  // namespace
}  // namespace canter::cpu
