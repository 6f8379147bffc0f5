// The plugin as a client other than JAX uses it: by its path, with no Python, and never calling Plugin_Initialize.
// The calls are those that EXLA 0.13 makes through XLA's C API client.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <protozero/pbf_writer.hpp>
#include <stdexcept>

#include "api/pjrt/abi.h"

namespace canter::pjrt {
namespace {

using Floats = std::vector<float>;
using testing::IsSubstring;

constexpr int kF32 = 11;
constexpr int kZeroCopy = 2;

const Api& api() {
  static const Api* const loaded = [] {
    void* library = dlopen(CANTER_PLUGIN, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw std::runtime_error(dlerror());
    return reinterpret_cast<const Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  }();
  return *loaded;
}

template <typename Args>
Args call(Slot slot, Args args) {
  args.struct_size = sizeof args;
  Failure* failure = reinterpret_cast<Failure* (*)(Args*)>(api().slots[static_cast<size_t>(slot)])(&args);
  if (failure == nullptr) return args;
  const std::string message(view(call(Slot::ErrorMessage, Query<Failure, Text>{{{}, failure}}).answer));
  call(Slot::ErrorDestroy, Call<Failure>{{}, failure});
  throw std::runtime_error(message);
}

template <typename Answer, typename Object>
Answer ask(Slot slot, Object* object) {
  return call(slot, Query<Object, Answer>{{{}, object}}).answer;
}

std::string error_of(const auto& work) try {
  work();
  return "no error";
} catch (const std::runtime_error& error) {
  return error.what();
}

std::string all_reduce(std::string_view groups) {
  return R"(func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
    %0 = "stablehlo.all_reduce"(%x) ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %twice = stablehlo.add %a, %a : tensor<f32>
        %sum = stablehlo.add %twice, %b : tensor<f32>
        stablehlo.return %sum : tensor<f32>
    }) {replica_groups = )" +
         std::string(groups) + R"(} : (tensor<2xf32>) -> tensor<2xf32>
    return %0 : tensor<2xf32>
  })";
}

class PjrtClient : public testing::Test {
 protected:
  void SetUp() override {
    setenv("CANTER_DEVICES", "4", 1);
    client = call(Slot::ClientCreate, ClientCreateArgs{}).client;
  }
  void TearDown() override { call(Slot::ClientDestroy, Call<Client>{{}, client}); }

  Device* device(int id) {
    return call(Slot::ClientLookupDevice, Request<Client, int, Device*>{{{}, client}, id}).answer;
  }

  ExecutableHandle* compile(std::string source, int replicas, int partitions) {
    std::string options;
    {
      protozero::pbf_writer outer(options);
      protozero::pbf_writer build(outer, 3);
      build.add_int64(4, replicas);
      build.add_int64(5, partitions);
    }
    const ProgramText program = {{}, source.data(), source.size(), list_of(std::string_view("mlir"))};
    return call(Slot::ClientCompile, CompileArgs{{{}, client}, &program, list_of(options)}).executable;
  }

  Buffer* put(const Floats& values, Device* on) {
    const auto size = std::ssize(values);
    const FromHostArgs done =
        call(Slot::ClientBufferFromHostBuffer, FromHostArgs{{{}, client},
                                                            values.data(),
                                                            kF32,
                                                            {&size, 1},
                                                            {},
                                                            kZeroCopy,
                                                            nullptr,
                                                            ask<Memory*>(Slot::DeviceDefaultMemory, on)});
    call(Slot::EventAwait, Call<Event>{{}, done.done});
    call(Slot::EventDestroy, Call<Event>{{}, done.done});
    return done.buffer;
  }

  // Runs a program of one argument and one result on the first devices, or as a portable one on `only`.
  std::vector<Floats> run(ExecutableHandle* executable, const std::vector<Floats>& inputs, Device* only = nullptr) {
    std::vector<Buffer*> arguments;
    for (int i = 0; i < std::ssize(inputs); ++i)
      arguments.push_back(put(inputs[i], only != nullptr ? only : device(i)));
    std::vector<Buffer*> results(inputs.size());
    std::vector<Buffer* const*> argument_lists;
    std::vector<Buffer**> result_lists;
    for (size_t i = 0; i < inputs.size(); ++i) {
      argument_lists.push_back(&arguments[i]);
      result_lists.push_back(&results[i]);
    }
    call(Slot::LoadedExecute,
         ExecuteArgs{
             {{}, executable}, nullptr, argument_lists.data(), inputs.size(), 1, result_lists.data(), nullptr, only});
    std::vector<Floats> outputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      EXPECT_EQ(ask<Device*>(Slot::BufferDevice, results[i]), ask<Device*>(Slot::BufferDevice, arguments[i]));
      Floats& values = outputs.emplace_back(ask<size_t>(Slot::BufferOnDeviceSizeInBytes, results[i]) / sizeof(float));
      call(Slot::BufferToHostBuffer,
           ToHostArgs{{{}, results[i]}, nullptr, values.data(), values.size() * sizeof(float)});
      for (Buffer* buffer : {arguments[i], results[i]}) call(Slot::BufferDestroy, Call<Buffer>{{}, buffer});
    }
    return outputs;
  }

  Client* client = nullptr;
};

TEST_F(PjrtClient, APortableExecutableRunsAnywhereAndSurvivesSerialising) {
  ExecutableHandle* executable = compile(R"(func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
    %0 = stablehlo.negate %x : tensor<2xf32>
    return %0 : tensor<2xf32>
  })",
                                         1, 1);
  EXPECT_EQ(run(executable, {{1, 2}}, device(3)), std::vector<Floats>({{-1, -2}}));
  const auto bytes = ask<OwnedList<char>>(Slot::ExecutableSerialize, executable);
  ExecutableHandle* again =
      call(Slot::ExecutableDeserializeAndLoad, Request<Client, Text, ExecutableHandle*>{{{}, client}, bytes.items})
          .answer;
  bytes.release(bytes.owner);
  EXPECT_EQ(run(again, {{3, 4}}, device(1)), std::vector<Floats>({{-3, -4}}));
}

TEST_F(PjrtClient, ReplicasReduceInTheOrderOfTheirGroups) {
  std::array<int, 4> assignment{};
  call(Slot::ClientDefaultDeviceAssignment, DefaultAssignmentArgs{{{}, client}, 4, 1, 4, assignment.data()});
  EXPECT_EQ(assignment, (std::array{0, 1, 2, 3}));
  ExecutableHandle* executable = compile(all_reduce("dense<[[2, 0], [1, 3]]> : tensor<2x2xi64>"), 4, 1);
  EXPECT_EQ(run(executable, {{1, 0}, {2, 0}, {3, 0}, {4, 1}}), std::vector<Floats>({{7, 0}, {8, 1}, {7, 0}, {8, 1}}));
  EXPECT_PRED_FORMAT2(IsSubstring, "on 4 devices, but was given 1 on 2",
                      error_of([&] { run(executable, {{1, 2}, {3, 4}}); }));
}

TEST_F(PjrtClient, GroupsMayBeAxesOfAMesh) {
  const std::string groups =
      R"(#stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x">]>,
      channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, use_global_device_ids)";
  ExecutableHandle* executable = compile(R"(sdy.mesh @mesh = <["x"=2, "y"=2]> )" + all_reduce(groups), 1, 4);
  EXPECT_EQ(run(executable, {{1, 0}, {2, 0}, {3, 0}, {4, 0}}), std::vector<Floats>({{5, 0}, {8, 0}, {5, 0}, {8, 0}}));
}

TEST_F(PjrtClient, ShardingsAreReadFromText) {
  const std::string source = R"(module {
    sdy.mesh @mesh = <["x"=4], device_ids=[3, 2, 1, 0]>
    func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
        -> (tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x":(1)2}]>}) {
      %0 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>]
          manual_axes={"x"} (%part: tensor<1xf32>) {
        %1 = stablehlo.negate %part : tensor<1xf32>
        sdy.return %1 : tensor<1xf32>
      } : (tensor<4xf32>) -> tensor<4xf32>
      %2 = sdy.sharding_constraint %0 <@mesh, [{?}]> : tensor<4xf32>
      return %2 : tensor<4xf32>
    }
  })";
  EXPECT_EQ(run(compile(source, 1, 4), {{1}, {2}, {3}, {4}}),
            std::vector<Floats>({{-2, -1}, {-2, -1}, {-4, -3}, {-4, -3}}));
  EXPECT_PRED_FORMAT2(IsSubstring, "each of the program's 2 partitions", error_of([&] { compile(source, 1, 2); }));
}

TEST_F(PjrtClient, MalformedProgramsAreRefused) {
  const auto refusal = [&](std::string_view groups, int replicas) {
    return error_of([&] { compile(all_reduce(groups), replicas, 1); });
  };
  EXPECT_PRED_FORMAT2(IsSubstring, "each replica once", refusal("dense<[[0, 0]]> : tensor<1x2xi64>", 2));
  EXPECT_PRED_FORMAT2(IsSubstring, "the program has 2 replicas", refusal("dense<[[0, 1, 2]]> : tensor<1x3xi64>", 2));
  EXPECT_PRED_FORMAT2(IsSubstring, "no whole group for device 2", refusal("dense<[[0, 1]]> : tensor<1x2xi64>", 3));
  EXPECT_PRED_FORMAT2(IsSubstring, "no device 4 among the 4", refusal("dense<> : tensor<0x0xi64>", 5));
}

// Other threads may be anywhere in the compiler at exit. A handler older than the plugin runs after all of its own.
TEST(PjrtExit, TheCompilerOutlivesTheExitHandlers) {
  static constexpr auto kCompile = [](int number) {
    std::string source = R"(func.func @main(%x: tensor<SIZExf32>) -> tensor<SIZExf32> {
      %0 = stablehlo.tanh %x : tensor<SIZExf32>
      return %0 : tensor<SIZExf32>
    })";
    while (source.find("SIZE") != std::string::npos) source.replace(source.find("SIZE"), 4, std::to_string(number));
    Client* client = call(Slot::ClientCreate, ClientCreateArgs{}).client;
    const ProgramText program = {{}, source.data(), source.size(), list_of(std::string_view("mlir"))};
    call(Slot::ClientCompile, CompileArgs{{{}, client}, &program, {}});
    fprintf(stderr, "compiled %d\n", number);
  };
  const auto compile_twice = [] {
    setenv("CANTER_CACHE_MB", "0", 1);
    std::atexit([] { kCompile(90000); });
    kCompile(80000);
    std::exit(0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(compile_twice(), testing::ExitedWithCode(0), "compiled 90000");
}

}  // namespace
}  // namespace canter::pjrt
