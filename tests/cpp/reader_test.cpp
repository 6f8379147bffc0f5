#include "compiler/graph/reader/reader.h"

#include <filesystem>

#include "compiler/graph/ir/limits.h"
#include "support/file.h"
#include "testing/errors.h"

namespace canter {
namespace {

constexpr std::string_view kProgram = R"(module @m {
  func.func @main(%x: tensor<2x3xf32> {jax.buffer_donor = true}) -> tensor<3xf32> {
    %zero = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.maximum across dimensions = [0]
        : (tensor<2x3xf32>, tensor<f32>) -> tensor<3xf32> loc(#call)  // A comment.
    return %0 : tensor<3xf32>
  }
}
#inner = loc("layer"("model.py":12:3 to :9))
#call = loc("jit(f)/reduce_max"(callsite(#inner at "train.py":40:1)))
)";

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result(text);
  for (size_t at = result.find(from); at != std::string::npos; at = result.find(from, at + to.size())) {
    result.replace(at, from.size(), to);
  }
  return result;
}

std::string repeated(std::string_view text, int count) { return replaced(std::string(count, '*'), "*", text); }

std::string printed(std::string_view text) { return to_string(read_module(text, "p.mlir")); }

testing::AssertionResult is_refused(std::string_view text, std::string_view message,
                                    ErrorKind kind = ErrorKind::Invalid) {
  return fails_with(kind, message, [&] { read_module(text, "p.mlir"); });
}

TEST(Text, KeepsTheUsersInnermostFrame) {
  const Module module = read_module(kProgram, "p.mlir");
  const std::vector<Node*>& nodes = module.functions[0].body.nodes;
  EXPECT_EQ(to_string(nodes[0]->location), "p.mlir:3:5");
  EXPECT_EQ(to_string(nodes[1]->location), "model.py:12:3");
  EXPECT_EQ(nodes[1]->location->name, "jit(f)/reduce_max");
  EXPECT_TRUE(module.functions[0].parameter_attributes[0].flag("jax.buffer_donor"));
}

TEST(Text, ReadsWindowsFilesLikeCleanOnes) {
  EXPECT_EQ(printed("\xEF\xBB\xBF" + replaced(replaced(kProgram, "\n", "\r\n"), "  ", "\t")), printed(kProgram));
  EXPECT_EQ(printed(replaced(kProgram, "\n", "\r")), printed(kProgram));
}

TEST(Text, ReadsWhatThePrinterWrites) {
  const std::string once = printed(printed(kProgram));
  EXPECT_EQ(printed(once), once);
  EXPECT_NE(once.find("dense<0xFF800000>"), std::string::npos);
}

TEST(Text, ReadsGenericModulesAndFunctions) {
  const Module module = read_module(R"("builtin.module"() <{sym_name = "m"}> ({
    "func.func"() <{function_type = (tensor<i8>) -> tensor<i8>, sym_name = "f"}> ({
    ^bb0(%x: tensor<i8>):
      "func.return"(%x) : (tensor<i8>) -> ()
    }) : () -> ()
  }) {mhlo.num_replicas = 1 : i32} : () -> ())",
                                    "p.mlir");
  EXPECT_EQ(module.name, "m");
  EXPECT_EQ(module.attributes.integer("mhlo.num_replicas"), 1);
  EXPECT_EQ(module.functions[0].body.results, module.functions[0].body.parameters);
}

TEST(Text, ErrorsGiveThePlaceTheOpAndTheValues) {
  EXPECT_TRUE(
      is_refused(replaced(kProgram, "[0]", "[2]"), "p.mlir:4:5: reduce: dimensions must be in [0, 2), found [2]"));
  EXPECT_TRUE(
      is_refused(replaced(kProgram, "[0]", "[1]"), "the results must be (tensor<2xf32>), found (tensor<3xf32>)"));
  EXPECT_TRUE(is_refused(replaced(kProgram, "init: %zero", "init: %one"), "p.mlir:4:36: %one is not defined"));
  EXPECT_TRUE(is_refused(replaced(kProgram, "0xFF800000", "0x1FF800000"), "0x1FF800000 does not fit f32"));
  EXPECT_TRUE(is_refused(replaced(kProgram, "o.constant", "o.konstant"), "p.mlir:3:13: stablehlo.konstant",
                         ErrorKind::Unsupported));
}

TEST(Text, RefusesEveryTruncation) {
  for (size_t size = 1; size <= kProgram.rfind('}'); ++size) {
    const std::string_view part = kProgram.substr(0, size);
    EXPECT_TRUE(is_refused(part, "p.mlir:") || is_refused(part, "does not know", ErrorKind::Unsupported)) << size;
  }
  EXPECT_TRUE(is_refused(kProgram.substr(0, kProgram.find("across")), "cut short"));
}

TEST(Text, RefusesWhatIsPastTheLimits) {
  constexpr ErrorKind kLimit = ErrorKind::Exhausted;
  EXPECT_TRUE(is_refused(repeated("module {", 100'000), "levels deep", kLimit));
  EXPECT_TRUE(is_refused("#a = " + repeated("[", 100'000), "levels deep", kLimit));
  EXPECT_TRUE(is_refused("!t = tensor<" + repeated("1x", kMaxRank + 1) + "f32>", "rank of 65", kLimit));
  EXPECT_TRUE(is_refused("!t = tensor<4294967296x4294967296xf32>", "too large", kLimit));
  std::string attributes = "#a0 = [1]\n";
  std::string types = "!t0 = tuple<>\n";
  for (int i = 0; i < 60; ++i) {
    attributes += fmt::format("#a{} = [#a{}, #a{}]\n", i + 1, i, i);
    types += fmt::format("!t{} = tuple<!t{}, !t{}>\n", i + 1, i, i);
  }
  EXPECT_TRUE(is_refused(attributes, "too large", kLimit));
  EXPECT_TRUE(is_refused(types, "members", kLimit));
  EXPECT_TRUE(is_refused("!t = tuple<>\n" + repeated("!t = tuple<!t>\n", 1000), "levels deep", kLimit));
}

// StableHLO's own test files.
class SharedFiles : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::is_directory(root_)) GTEST_SKIP() << "StableHLO's test files are not in " << root_;
  }

  std::filesystem::path root_ = "../shared/stablehlo-tests";
};

TEST_F(SharedFiles, EveryBytecodeVersionReads) {
  int versions = 0;
  for (const auto& file : std::filesystem::directory_iterator(root_ / "vhlo")) {
    const std::string data = read_file(file.path());
    if (file.path().filename() == "invalid_vhlo_future.mlir.bc") {
      EXPECT_TRUE(is_refused(data, "too new", ErrorKind::Unsupported));
      continue;
    }
    EXPECT_GT(read_module(data, file.path().string()).functions.size(), 100);
    for (size_t size = 4; size < data.size(); size += 997)
      EXPECT_TRUE(is_refused(data.substr(0, size), "cut short")) << size;
    ++versions;
  }
  EXPECT_EQ(versions, 32);
}

TEST_F(SharedFiles, TheVerifierAgreesWithStablehlos) {
  int refused = 0;
  for (const auto& file : std::filesystem::directory_iterator(root_ / "verifier")) {
    const std::string data = read_file(file.path());
    for (size_t start = 0, end = 0; start < data.size(); start = end) {
      end = std::min(data.find("// -----", start + 1), data.size());
      const std::string text = data.substr(start, end - start);
      const bool is_invalid = text.find("expected-error") != std::string::npos;
      try {
        read_module(text, "case");
        EXPECT_FALSE(is_invalid) << text;
      } catch (const Error& error) {
        // The specification forbids these two, though its implementation allows them.
        const std::string_view message = error.what();
        const bool is_stricter =
            message.find("must combine scalars") != std::string::npos || message.ends_with("must have a rank");
        EXPECT_TRUE(error.kind() != ErrorKind::Internal && (is_invalid || is_stricter)) << message << text;
        refused += is_invalid ? 1 : 0;
      }
    }
  }
  EXPECT_EQ(refused, 597);
}

}  // namespace
}  // namespace canter
