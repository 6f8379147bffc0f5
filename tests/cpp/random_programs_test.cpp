// The compiler against the reference evaluator, on seeded random programs.
// CANTER_TEST_SEED sets the first seed and CANTER_TEST_PROGRAMS how many to try for each CPU.
#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <set>

#include "compiler/graph/eval/evaluator.h"
#include "compiler/graph/reader/reader.h"
#include "runtime/model/devices.h"
#include "testing/random/program.h"
#include "testing/run.h"

namespace canter::random {
namespace {

constexpr int kMostFailuresShown = 5;
constexpr double kUnitsInLastPlace = 4;

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

bool agree(const Literal& expected, const Literal& actual, int64_t i, Grade grade) {
  if (expected.bits(i) == actual.bits(i)) return true;
  const DTypeInfo& format = info(expected.type().dtype);
  if (format.kind != DTypeKind::Float) return false;
  const double a = expected.real(i);
  const double b = actual.real(i);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
  if (grade != Grade::Approximate) return grade == Grade::Whole && a == b;
  // Narrow types are computed as f32, so only their own rounding can differ.
  const double units = format.bits < 32 ? 1 : kUnitsInLastPlace;
  const int exponent = std::max(a == 0 ? INT_MIN : std::ilogb(a), 1 - format.bias);
  return std::isfinite(a) && std::fabs(a - b) <= std::ldexp(units, exponent - format.mantissa_bits);
}

// Compiles and runs a program.
using Runner = std::function<std::vector<Literal>(RandomProgram)>;

struct Subject {
  Runner run;
  // Whether an element of a result may be anything, or null.
  std::function<bool(const Recipe&, size_t result, int64_t element)> excuses;
};

Runner on_device(const CompileOptions& options) {
  return [=](RandomProgram it) { return compile_and_run(std::move(it.module), it.arguments, options); };
}

Runner in_interpreter(const interpreter::Device& device, const CompileOptions& options = {}) {
  return [=](RandomProgram it) { return compile_and_interpret(std::move(it.module), it.arguments, device, options); };
}

// Subnormal f32s may become zero on such a device. That excuses just the elements which it changes in the interpreter.
Subject on_gpu(const GpuFeatures& features, const Runner& run, bool may_flush) {
  if (!may_flush) return {run};
  using Results = std::array<std::vector<Literal>, 2>;
  const auto known = std::make_shared<std::pair<std::string, Results>>();
  return {run, [=](const Recipe& recipe, size_t result, int64_t element) {
            const std::string name = fmt::format("{} {} {}", recipe.steps, recipe.elements, recipe.only_result);
            Results& both = known->second;
            if (std::exchange(known->first, name) != name)
              both = {in_interpreter({features})(build(recipe)), in_interpreter({features, true})(build(recipe))};
            return both[0][result].bits(element) != both[1][result].bits(element);
          }};
}

bool has_f64(const Module& module) {
  const auto is_wide = [](DType dtype) { return dtype == DType::F64 || dtype == DType::C128; };
  bool found = false;
  walk(module.functions[0].body, [&](const Node& node) {
    found |= std::ranges::any_of(node.types, is_wide, &Type::dtype) ||
             std::ranges::any_of(node.operands, is_wide, &Value::dtype);
  });
  return found;
}

// What is wrong with the compiled program, or nothing.
std::string find_fault(const Recipe& recipe, const Subject& target) {
  RandomProgram program = build(recipe);
  const std::vector<Grade> grades = program.grades;
  const std::vector<Literal> expected =
      evaluate(build(recipe, Spelling::CoreOps).module.functions[0], program.arguments);
  std::vector<Literal> actual;
  try {
    actual = target.run(std::move(program));
  } catch (const std::exception& error) {
    // Some GPUs have no f64, and must say so.
    const bool is_refusal = std::string_view(error.what()).find("needs shaderFloat64") != std::string::npos;
    return is_refusal && has_f64(build(recipe).module) ? "" : error.what();
  }
  for (size_t result = 0; result < expected.size(); ++result) {
    for (int64_t i = 0; i < expected[result].type().size(); ++i) {
      if (agree(expected[result], actual[result], i, grades[result])) continue;
      if (target.excuses && target.excuses(recipe, result, i)) continue;
      return fmt::format("element {} of result {} is {}, not {}", i, result, element_to_string(actual[result], i),
                         element_to_string(expected[result], i));
    }
  }
  return {};
}

Recipe shrink(Recipe recipe, const Subject& target) {
  const auto adopt = [&](const Recipe& smaller) {
    const bool fails = !find_fault(smaller, target).empty();
    if (fails) recipe = smaller;
    return fails;
  };
  for (bool progress = true; progress;) {
    Recipe smaller = recipe;
    smaller.elements /= 3;
    progress = smaller.elements > 0 && adopt(smaller);
    for (int64_t step = std::ssize(recipe.steps) - 1; step >= 0 && recipe.steps.size() > 1; --step) {
      smaller = recipe;
      smaller.steps.erase(smaller.steps.begin() + step);
      progress |= adopt(smaller);
    }
  }
  const auto results = std::ssize(build(recipe).grades);
  Recipe single = recipe;
  for (single.only_result = 0; single.only_result < results && !adopt(single);) ++single.only_result;
  return recipe;
}

std::string describe(const Recipe& recipe, const Subject& target) {
  const RandomProgram program = build(recipe);
  std::string text =
      fmt::format("CANTER_TEST_SEED={}: {}\n{}", recipe.seed, find_fault(recipe, target), to_string(program.module));
  for (size_t i = 0; i < program.arguments.size(); ++i) {
    if (program.arguments[i].type().size() > 24) continue;
    text += fmt::format("argument {} = {}\n", i, to_string(Attribute(program.arguments[i])));
  }
  return text;
}

char crash_note[64];

void report_crash(int number) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, crash_note, std::strlen(crash_note));
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void compare_programs(const Subject& target, uint64_t first, uint64_t count) {
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP}) std::signal(number, report_crash);
  first = setting("CANTER_TEST_SEED", first);
  count = setting("CANTER_TEST_PROGRAMS", count);
  std::string failures;
  for (uint64_t seed = first, failed = 0; seed < first + count; ++seed) {
    *fmt::format_to(crash_note, "crashed with CANTER_TEST_SEED={}\n", seed) = 0;
    if (find_fault(make_recipe(seed), target).empty()) continue;
    failures += fmt::format(" {}", seed);
    if (++failed <= kMostFailuresShown) ADD_FAILURE() << describe(shrink(make_recipe(seed), target), target);
  }
  EXPECT_EQ(failures, "") << "are the seeds that fail";
}

TEST(RandomPrograms, AreValidAndUseEveryOp) {
  std::set<Op> seen;
  for (uint64_t seed = 0; seed < 2500; ++seed) {
    Recipe recipe = make_recipe(seed);
    recipe.elements = std::min<int64_t>(recipe.elements, 12);  // Larger constants are not printed.
    const RandomProgram program = build(recipe);
    walk(program.module.functions[0].body, [&](const Node& node) { seen.insert(node.op); });
    ASSERT_NO_THROW(read_module(to_string(program.module), "random")) << to_string(program.module);
  }
  using enum Op;
  // These talk to the host, or are Canter's own.
  const std::set<Op> elsewhere = {CustomCall,  Infeed,    Outfeed, Send,   Recv,   Parameter, Barrier,
                                  Materialize, Undefined, Scan,    Unpack, Scores, Attention};
  for (int number = 0; number < kOpCount; ++number) {
    const auto op = static_cast<Op>(number);
    EXPECT_TRUE(seen.contains(op) || elsewhere.contains(op)) << info(op).name;
  }
}

TEST(RandomPrograms, AgreeOnThisCpu) { compare_programs({on_device({})}, 0, 800); }

// Two in three are frozen, so that some kernels run once and others on each run.
TEST(RandomPrograms, AgreeWithFrozenArguments) {
  const auto run = [](RandomProgram program) {
    Function& function = *program.module.find_function("main");
    function.parameter_attributes.resize(function.body.parameters.size());
    for (size_t i = 0; i < function.parameter_attributes.size(); ++i)
      function.parameter_attributes[i].set(kFrozen, (i + program.module.node_count()) % 3 != 0);
    return on_device({})(std::move(program));
  };
  compare_programs({run}, 700'000, 200);
}

TEST(RandomPrograms, AgreeOnVulkan) {
  const GpuFeatures features = *runtime::open_device("vulkan").info().gpu;
  compare_programs(on_gpu(features, on_device({.gpu = features}), !features.subnormals32), 400'000, 200);
}

TEST(RandomPrograms, AgreeOnThePlainestVulkanDevice) {
  const GpuFeatures real = *runtime::open_device("vulkan").info().gpu;
  GpuFeatures features = GpuFeatures::portable();
  features.loop_trips = real.loop_trips;
  compare_programs(on_gpu(features, on_device({.gpu = features}), !real.subnormals32), 500'000, 100);
}

class InterpretedPrograms : public testing::TestWithParam<size_t> {};

// Every other program has its small kernels cut into runs, as only large ones would be.
TEST_P(InterpretedPrograms, Agree) {
  const interpreter::Device device = {gpus_to_interpret()[GetParam()]};
  const auto run = [&](RandomProgram program) {
    const bool takes_runs = program.module.node_count() % 2 == 0;
    return in_interpreter(
        device, takes_runs ? CompileOptions{.overrides = {{"teams.run", 8}}} : CompileOptions())(std::move(program));
  };
  compare_programs({run}, 600'000 + 10'000 * GetParam(), 60);
}

INSTANTIATE_TEST_SUITE_P(OnEachGpu, InterpretedPrograms, testing::Range<size_t>(0, gpus_to_interpret().size()));

#ifdef __x86_64__
TEST(RandomPrograms, CompileForAArch64) {
  for (uint64_t seed = 300'000; seed < 300'150; ++seed) {
    EXPECT_NO_THROW(compile(build(make_recipe(seed)).module, {.cpu = "aarch64"})) << "seed " << seed;
  }
}

TEST(RandomPrograms, AgreeWithSse4) { compare_programs({on_device({.cpu = "x86-64-v2"})}, 100'000, 200); }

TEST(RandomPrograms, AgreeWithAvx2) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) GTEST_SKIP() << "this CPU has no AVX2";
  compare_programs({on_device({.cpu = "x86-64-v3"})}, 200'000, 300);
}

// Unlike this machine, perhaps, it has fast gathers and none of AVX-512's later extensions.
TEST(RandomPrograms, AgreeWithTheFirstAvx512) {
  if (!__builtin_cpu_supports("avx512vl")) GTEST_SKIP() << "this CPU has no AVX-512";
  compare_programs({on_device({.cpu = "x86-64-v4"})}, 800'000, 500);
}

TEST(RandomPrograms, AgreeThroughLlvm) {
  compare_programs({on_device({.overrides = {{"emit.llvm", 1}}})}, 900'000, 150);
}
#endif

}  // namespace
}  // namespace canter::random
