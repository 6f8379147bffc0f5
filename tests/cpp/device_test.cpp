// The conformance suite: what runtime/device/device.h promises, on every kind of device.
#include <future>
#include <numeric>
#include <thread>

#include "compiler/driver/compile.h"
#include "compiler/graph/reader/reader.h"
#include "runtime/model/devices.h"
#include "runtime/routines/registry.h"
#include "testing/errors.h"

namespace canter::runtime {
namespace {

using Numbers = std::vector<int32_t>;
using Shared = std::shared_ptr<Buffer>;

// Adds %y to %x, which it may overwrite.
constexpr std::string_view kAdd = R"(!t = tensor<4xi32>
  func.func @main(%x: !t {tf.aliasing_output = 0 : i32}, %y: !t) -> !t {
    %0 = stablehlo.add %x, %y : !t
    return %0 : !t
  })";

// Counts the steps of Collatz's sequence from %start: a loop of unknown length with a branch in it.
constexpr std::string_view kCollatz = R"(!t = tensor<i32>
  func.func @main(%start: !t) -> !t {
    %zero = stablehlo.constant dense<0> : !t
    %one = stablehlo.constant dense<1> : !t
    %three = stablehlo.constant dense<3> : !t
    %0:2 = stablehlo.while(%n = %start, %count = %zero) : !t, !t cond {
      %more = stablehlo.compare NE, %n, %one : (!t, !t) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %odd = stablehlo.and %n, %one : !t
      %next = "stablehlo.case"(%odd) ({
        %half = stablehlo.shift_right_logical %n, %one : !t
        stablehlo.return %half : !t
      }, {
        %triple = stablehlo.multiply %n, %three : !t
        %up = stablehlo.add %triple, %one : !t
        stablehlo.return %up : !t
      }) : (!t) -> !t
      %counted = stablehlo.add %count, %one : !t
      stablehlo.return %next, %counted : !t, !t
    }
    return %0#1 : !t
  })";

Numbers counting(size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 1);
  return numbers;
}

Numbers contents_of(const Shared& buffer) {
  Numbers numbers(buffer->size() / sizeof(int32_t));
  buffer->device().download(buffer->handle(), numbers.data(), buffer->size());
  return numbers;
}

// A Completion that keeps its promise.
Completion keeping(std::promise<void>& promise) {
  return [&promise](const std::exception_ptr& failure) {
    if (failure) return promise.set_exception(failure);
    promise.set_value();
  };
}

class EachDevice : public testing::TestWithParam<const char*> {
 protected:
  Shared buffer_of(const Numbers& numbers) {
    Shared buffer = device.allocate(numbers.size() * sizeof(int32_t));
    device.upload(buffer->handle(), numbers.data(), buffer->size());
    return buffer;
  }

  std::unique_ptr<Executable> load(std::string_view text) {
    return device.load(compile(read_module(text, "test"), {.gpu = device.info().gpu}), prepare_routine, {});
  }

  // One routine, from its argument to its result.
  std::unique_ptr<Executable> load_routine(const Routine& routine) {
    const TensorSpec spec = {DType::I32, {1}};
    Program program = {.name = "call", .parameters = {spec}, .results = {spec}};
    program.steps = {{.action = RoutineStep{"routine", "", {{Space::Argument}, {Space::Result}}, {spec, spec}, 1},
                      .source = "model.py:3:1"}};
    return device.load(program, [&](const RoutineStep&) { return routine; }, {});
  }

  Device& device = open_device(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Devices, EachDevice, testing::Values("cpu", "vulkan"),
                         [](const auto& each) { return std::string(each.param); });

TEST_P(EachDevice, MovesBuffersOfAnySize) {
  for (const size_t count : {0, 1, 1001, 10'000'001}) {
    const Numbers numbers = counting(count);
    const Shared copy = device.allocate(count * sizeof(int32_t));
    copy->copy_from(*buffer_of(numbers));
    EXPECT_TRUE(contents_of(copy) == numbers) << count;
  }
}

TEST_P(EachDevice, CopiesToAndFromAnotherDevice) {
  Device& other = open_device(device.info().gpu ? "cpu" : "vulkan");
  const Shared there = other.allocate(40);
  const Shared back = device.allocate(40);
  there->copy_from(*buffer_of(counting(10)));
  back->copy_from(*there);
  EXPECT_EQ(contents_of(back), counting(10));
}

TEST_P(EachDevice, ReadsWithoutWaitingAndOutlivesTheBuffer) {
  for (const size_t count : {0, 5, 5'000'001}) {
    Numbers read(count);
    std::promise<void> done;
    const auto keep = [&](const std::byte* contents) {
      std::copy_n(reinterpret_cast<const int32_t*>(contents), count, read.begin());
    };
    buffer_of(counting(count))->read_async(keep, keeping(done));
    buffer_of(Numbers(count, -1));  // It may get the same memory.
    done.get_future().get();
    EXPECT_TRUE(read == counting(count)) << count;
  }
}

TEST_P(EachDevice, KeepsAnArgumentUnlessItIsDonated) {
  const auto add = load(kAdd);
  const Shared x = buffer_of({1, 2, 3, 4});
  const Shared y = buffer_of({10, 20, 30, 40});
  const Shared sum = device.allocate(16);
  add->run(std::array{x->handle(), y->handle(), sum->handle()});
  EXPECT_EQ(contents_of(sum), (Numbers{11, 22, 33, 44}));
  EXPECT_EQ(contents_of(x), (Numbers{1, 2, 3, 4}));
  for (int i = 0; i < 100; ++i) add->run(std::array{x->handle(), y->handle(), x->handle()});
  EXPECT_EQ(contents_of(x), (Numbers{1001, 2002, 3003, 4004}));
}

TEST_P(EachDevice, SignalsEventsInOrder) {
  const auto add = load(kAdd);
  const Shared x = buffer_of({1, 2, 3, 4});
  const Shared y = buffer_of({1, 1, 1, 1});
  const Event first = add->run(std::array{x->handle(), y->handle(), x->handle()});
  add->run(std::array{x->handle(), y->handle(), x->handle()});
  std::promise<void> written;
  x->ready().then(keeping(written));
  written.get_future().get();
  EXPECT_TRUE(first.is_ready());
  EXPECT_TRUE(x->ready().is_ready());
}

TEST_P(EachDevice, FinishesAnUploadThatIsOnlyPolled) {
  const Event uploaded = buffer_of({7})->ready();
  while (!uploaded.is_ready()) std::this_thread::yield();
  EXPECT_NO_THROW(uploaded.wait());
}

TEST_P(EachDevice, LoopsAndBranchesForManyThreadsAtOnce) {
  const auto collatz = load(kCollatz);
  const auto steps_from = [&](int32_t start) {
    const Shared argument = buffer_of({start});
    const Shared result = device.allocate(4);
    collatz->run(std::array{argument->handle(), result->handle()});
    return contents_of(result)[0];
  };
  std::vector<std::future<int32_t>> runs;
  for (const int32_t start : {1, 6, 7, 27}) runs.push_back(std::async(std::launch::async, steps_from, start));
  Numbers steps;
  for (auto& run : runs) steps.push_back(run.get());
  EXPECT_EQ(steps, (Numbers{0, 8, 16, 111}));
}

TEST_P(EachDevice, CallsTheHost) {
  const auto negate =
      load_routine([](void* const* it) { *static_cast<int32_t*>(it[1]) = -*static_cast<int32_t*>(it[0]); });
  const Shared argument = buffer_of({5});
  const Shared result = device.allocate(4);
  negate->run(std::array{argument->handle(), result->handle()}).wait();
  EXPECT_EQ(contents_of(result), Numbers{-5});
}

TEST_P(EachDevice, NamesTheSourceOfARoutineThatFails) {
  const auto refuse = load_routine([](void* const*) { fail(ErrorKind::Invalid, "no"); });
  const Shared argument = buffer_of({5});
  const Shared result = device.allocate(4);
  EXPECT_TRUE(fails_with(ErrorKind::Invalid, "model.py:3:1: no",
                         [&] { refuse->run(std::array{argument->handle(), result->handle()}); }));
}

TEST_P(EachDevice, RefusesTooFewBuffers) {
  const Shared x = buffer_of({1, 2, 3, 4});
  EXPECT_TRUE(fails_with(ErrorKind::Invalid, "takes 2 arguments", [&] { load(kAdd)->run(std::array{x->handle()}); }));
}

TEST_P(EachDevice, RefusesTheOtherKindOfProgram) {
  const CompileOptions other = {.gpu = device.info().gpu ? std::nullopt : std::optional(GpuFeatures::portable())};
  EXPECT_THROW(device.load(compile(read_module(kAdd, "test"), other), prepare_routine, {}), Error);
}

}  // namespace
}  // namespace canter::runtime
