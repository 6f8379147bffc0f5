// What later releases may put in a file, and the C API at its edges. tests/deploy has the rest.
#define XXH_INLINE_ALL
#include <gtest/gtest.h>
#include <xxhash.h>

#include <cstring>
#include <protozero/pbf_writer.hpp>
#include <thread>

#include "api/export/bundler.h"
#include "runtime/model/file.h"
#include "runtime/model/index.h"
#include "support/error.h"

namespace canter::bundle {
namespace {

using testing::IsSubstring;

constexpr std::string_view kCounter = R"(
  ml_program.global private mutable @total(dense<1> : tensor<i32>) : tensor<i32>
  func.func @add(%x: tensor<i32>) -> tensor<i32> {
    %0 = ml_program.global_load @total : tensor<i32>
    %1 = stablehlo.add %0, %x : tensor<i32>
    ml_program.global_store @total = %1 : tensor<i32>
    return %1 : tensor<i32>
  })";

Bundle counter() { return bundler::bundle_module(kCounter, "counter", {.cpus = {"native"}, .output = "unused"}); }

std::string file_of(const Bundle& bundle, const std::string& more_index = "") {
  DataLayout data;
  std::string file;
  write_container(write_index(bundle, data) + more_index, data, [&](std::string_view bytes) { file += bytes; });
  return file;
}

// The name of the variant that would run, or the error.
std::string outcome(const std::string& file) try {
  const Bundle bundle = read_bundle({std::as_bytes(std::span(file))});
  return bundle.variants[choose_variant(bundle, "", runtime::cpu_device().info())].name;
} catch (const Error& error) {
  return error.what();
}

std::string message_of(canter_error* error) {
  std::string message = canter_error_message(error);
  canter_error_free(error);
  return message;
}

TEST(Bundle, SkipsFieldsTargetsAndFeaturesOfLaterReleases) {
  Bundle bundle = counter();
  bundle.variants[0].name = "today";
  bundle.variants.resize(3, bundle.variants[0]);
  bundle.variants[1].name = "tomorrow";
  bundle.variants[1].needs.emplace_back("a new kind of step");
  bundle.variants[1].code[0].program.steps[0].kind = static_cast<schema::Step::Kind>(99);
  bundle.variants[2].target = "quantum";
  std::string unknown;
  protozero::pbf_writer(unknown).add_string(1000, "a new field");
  EXPECT_EQ(outcome(file_of(bundle, unknown)), "today");

  bundle.variants.erase(bundle.variants.begin());
  EXPECT_PRED_FORMAT2(IsSubstring, "tomorrow: this CPU lacks a new kind of step", outcome(file_of(bundle)));
}

TEST(Bundle, SkipsCodeForOtherSystems) {
  Bundle bundle = counter();
  EXPECT_EQ(bundle.variants[0].systems, every_system());
  bundle.variants[0].systems = {"macos", "plan9"};
  EXPECT_PRED_FORMAT2(IsSubstring, "its code is only for macos, plan9", outcome(file_of(bundle)));
  EXPECT_EQ(systems_of({.target = "x86-64"}), every_system());
  EXPECT_EQ(systems_of({.target = "aarch64"}), std::vector<std::string>{"linux"});
}

TEST(Bundle, RefusesANewerFormat) {
  std::string file = file_of(counter());
  file[8] = 3;
  const uint64_t checksum = XXH3_64bits(file.data(), 32);
  std::memcpy(&file[32], &checksum, sizeof checksum);
  EXPECT_EQ(outcome(file), "the file has format version 3, and this Canter reads up to 2; upgrade Canter");
}

TEST(Bundle, RefusesAnIndexThatDoesNotHoldTogether) {
  const std::pair<const char*, void (*)(Bundle&)> faults[] = {
      {"bad address", [](Bundle& it) { it.variants[0].code[0].program.steps[0].addresses[0].index = 9; }},
      {"step is malformed", [](Bundle& it) { it.variants[0].code[0].program.pieces.clear(); }},
      {"code for each function", [](Bundle& it) { it.variants[0].code.clear(); }},
      {"writes a variable that it may not", [](Bundle& it) { it.variables[0].is_mutable = false; }},
      {"variable that is missing", [](Bundle& it) { it.variables.clear(); }},
      {"wrong size", [](Bundle& it) { it.variables[0].spec.shape = {2}; }},
  };
  for (const auto& [message, spoil] : faults) {
    Bundle bundle = counter();
    spoil(bundle);
    EXPECT_PRED_FORMAT2(IsSubstring, message, outcome(file_of(bundle)));
  }
}

TEST(Bundle, HoldsWeightsPastFourGigabytes) {
  constexpr size_t kSize = (size_t{4} << 30) + 64;
  const std::shared_ptr<std::byte> zeros = private_memory(nullptr, 2 * kSize);
  Bundle bundle = counter();
  bundle.variables.insert(bundle.variables.begin(), {"large", {DType::U8, {kSize}}, false, Blob{{zeros.get(), kSize}}});
  DataLayout data;
  const std::string index = write_index(bundle, data);
  const Bundle read = read_index(index, {{zeros.get(), data.size()}});
  EXPECT_EQ(read.variables[0].initial->bytes.size(), kSize);
  EXPECT_EQ(read.variables[1].initial->bytes.data() - zeros.get(), kSize);
}

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(message_of(canter_compile(kCounter.data(), kCounter.size(), nullptr, 0, &program)), "");
    add = canter_program_function(program, 0);
  }
  void TearDown() override { canter_program_free(program); }

  canter_program* program = nullptr;
  const canter_function* add = nullptr;
};

TEST_F(CApi, InstancesRunAtOnceAndOutliveTheProgram) {
  std::vector<canter_instance*> instances(4);
  for (canter_instance*& instance : instances) ASSERT_EQ(canter_instance_create(program, &instance), nullptr);
  canter_program_free(std::exchange(program, nullptr));
  std::vector<std::jthread> threads;
  for (int32_t i = 0; i < 4; ++i) {
    threads.emplace_back([this, instance = instances[i], step = i]() mutable {
      int32_t total = 0;
      const canter_tensor argument = {CANTER_I32, 0, nullptr, &step};
      const canter_tensor result = {CANTER_I32, 0, nullptr, &total};
      for (int call = 0; call < 10000; ++call) EXPECT_EQ(canter_call(instance, add, &argument, 1, &result, 1), nullptr);
      EXPECT_EQ(total, 1 + 10000 * step);
      canter_instance_free(instance);
    });
  }
}

TEST_F(CApi, NamesWhatIsWrongAndChangesNothing) {
  canter_instance* instance = nullptr;
  ASSERT_EQ(canter_instance_create(program, &instance), nullptr);
  int32_t value = 5;
  const canter_tensor good = {CANTER_I32, 0, nullptr, &value};
  const auto call = [&](canter_tensor argument, canter_tensor result) {
    return message_of(canter_call(instance, add, &argument, 1, &result, 1));
  };
  EXPECT_EQ(call({CANTER_F32, 0, nullptr, &value}, good), "argument 0 of add must be i32, but is f32");
  EXPECT_EQ(call({77, 0, nullptr, &value}, good), "argument 0 of add must be i32, but 77 is not a dtype");
  EXPECT_EQ(call(good, {CANTER_I32, 1, nullptr, &value}), "result 0 of add must be i32, but the shape is null");
  EXPECT_EQ(call(good, add->results[0]), "result 0 of add has null data");
  EXPECT_EQ(message_of(canter_call(instance, add, &good, 1, nullptr, 0)),
            "add(i32) -> (i32) needs 1 result, but was given 0");
  EXPECT_EQ(message_of(canter_call(instance, add, nullptr, 1, &good, 1)), "'arguments' is null");
  EXPECT_EQ(message_of(canter_call(nullptr, add, &good, 1, &good, 1)), "'instance' is null");
  const canter_function copy = *add;
  EXPECT_EQ(message_of(canter_call(instance, &copy, &good, 1, &good, 1)),
            "the function is not one of this instance's program");
  EXPECT_EQ(canter_instance_read(instance, "total", &good), nullptr);
  EXPECT_EQ(value, 1);
  canter_instance_free(instance);
}

}  // namespace
}  // namespace canter::bundle
