// The C API's buffers and contexts, on each device.
#include <gtest/gtest.h>

#include <array>
#include <string>
#include <thread>
#include <vector>

#include "canter/canter.h"

namespace {

constexpr int64_t kSize = 1 << 16;

constexpr std::string_view kSource = R"(!t = tensor<65536xf32>
  func.func @accumulate(%total: !t {tf.aliasing_output = 0 : i32}, %x: !t) -> !t {
    %0 = stablehlo.add %total, %x : !t
    return %0 : !t
  }
  func.func @ask(%x: !t) -> !t {
    %0 = stablehlo.custom_call @canter.call_host(%x) {backend_config = "7", has_side_effect = true} : (!t) -> !t
    %1 = stablehlo.add %0, %x : !t
    return %1 : !t
  }
  func.func @endless(%x: !t) -> !t {
    %0 = stablehlo.while(%y = %x) : !t cond {
      %1 = stablehlo.slice %y [0:1] : (!t) -> tensor<1xf32>
      %2 = stablehlo.reshape %1 : (tensor<1xf32>) -> tensor<f32>
      %3 = stablehlo.compare EQ, %2, %2 : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %3 : tensor<i1>
    } do {
      %1 = stablehlo.sine %y : !t
      stablehlo.return %1 : !t
    }
    return %0 : !t
  })";

// Empty if there is no error.
std::string message_of(canter_error* error) {
  const std::string message = canter_error_message(error);
  canter_error_free(error);
  return message;
}

class BufferApi : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const canter_option device = {"device", GetParam()};
    ASSERT_EQ(message_of(canter_compile(kSource.data(), kSource.size(), &device, 1, &program_)), "");
    ASSERT_EQ(message_of(canter_instance_create(program_, &instance_)), "");
  }

  void TearDown() override {
    for (canter_buffer* buffer : buffers_) canter_buffer_free(buffer);
    canter_instance_free(instance_);
    canter_program_free(program_);
  }

  canter_buffer* filled(float value) {
    std::vector<float> contents(kSize, value);
    const canter_tensor tensor = {CANTER_F32, 1, &kSize, contents.data()};
    EXPECT_EQ(message_of(canter_buffer_create(GetParam(), &tensor, &buffers_.emplace_back())), "");
    return buffers_.back();
  }

  // The result is last among the buffers.
  std::string call(const char* name, const std::vector<canter_buffer*>& arguments, const uint8_t* donated = nullptr,
                   canter_context* context = nullptr) {
    const canter_function* function = nullptr;
    EXPECT_EQ(message_of(canter_program_find(program_, name, nullptr, 0, &function)), "");
    return message_of(canter_call_buffers(instance_, function, context, arguments.data(), donated, arguments.size(),
                                          &buffers_.emplace_back(), 1));
  }

  static float first_of(const canter_buffer* buffer) {
    float value = 0;
    EXPECT_EQ(message_of(canter_buffer_read(buffer, &value, sizeof value)), "");
    return value;
  }

  static uint64_t bytes_in_use() {
    uint64_t bytes = 0;
    EXPECT_EQ(message_of(canter_device_statistic(GetParam(), "bytes_in_use", &bytes)), "");
    return bytes;
  }

  canter_program* program_ = nullptr;
  canter_instance* instance_ = nullptr;
  std::vector<canter_buffer*> buffers_;
};

constexpr std::array<uint8_t, 2> kFirstDonated = {1, 0};

TEST_P(BufferApi, AnArgumentThatIsNotDonatedStaysAsItWas) {
  canter_buffer* total = filled(1);
  ASSERT_EQ(call("accumulate", {total, filled(2)}), "");
  EXPECT_EQ(first_of(buffers_.back()), 3);
  EXPECT_EQ(first_of(total), 1);
}

TEST_P(BufferApi, ADonatedArgumentBecomesTheResult) {
  const std::vector arguments = {filled(1), filled(2)};
  const uint64_t before = bytes_in_use();
  ASSERT_EQ(call("accumulate", arguments, kFirstDonated.data()), "");
  EXPECT_EQ(first_of(buffers_.back()), 3);
  EXPECT_EQ(bytes_in_use(), before);
  EXPECT_NE(call("accumulate", arguments).find("deallocated or donated"), std::string::npos);
}

TEST_P(BufferApi, ARefusedCallTakesNoDonation) {
  canter_buffer* total = filled(1);
  EXPECT_NE(call("accumulate", {total}, kFirstDonated.data()).find("needs 2 arguments"), std::string::npos);
  EXPECT_EQ(first_of(total), 1);
}

TEST_P(BufferApi, ABufferMayBeDonatedAndReadByOneCall) {
  canter_buffer* both = filled(4);
  ASSERT_EQ(call("accumulate", {both, both}, kFirstDonated.data()), "");
  EXPECT_EQ(first_of(buffers_.back()), 8);
}

TEST_P(BufferApi, ACallbackWritesItsResultsOrFails) {
  const auto callback = [](void* user, const char* config, const canter_tensor*, size_t, const canter_tensor* results,
                           size_t) -> const char* {
    std::fill_n(static_cast<float*>(results[0].data), results[0].shape[0], std::stof(config));
    return *static_cast<const char**>(user);
  };
  const char* failure = nullptr;
  canter_context* context = nullptr;
  ASSERT_EQ(message_of(canter_context_create(callback, static_cast<void*>(&failure), &context)), "");
  ASSERT_EQ(call("ask", {filled(1)}, nullptr, context), "");
  EXPECT_EQ(first_of(buffers_.back()), 8);
  failure = "no more";
  EXPECT_NE(call("ask", {filled(1)}, nullptr, context).find("a callback failed: no more"), std::string::npos);
  canter_context_free(context);
}

TEST_P(BufferApi, AnotherThreadCancelsACall) {
  canter_context* context = nullptr;
  ASSERT_EQ(message_of(canter_context_create(nullptr, nullptr, &context)), "");
  std::thread canceller([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    canter_context_cancel(context);
  });
  EXPECT_EQ(call("endless", {filled(1)}, nullptr, context), "the program was interrupted");
  EXPECT_EQ(buffers_.back(), nullptr);
  canceller.join();
  canter_context_free(context);
}

INSTANTIATE_TEST_SUITE_P(Devices, BufferApi, testing::Values("cpu", "vulkan"));

}  // namespace
