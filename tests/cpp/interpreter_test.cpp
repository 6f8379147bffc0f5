// The interpreter must find each kind of fault that it promises to, in shaders that are written to have it.
#include "testing/interpreter/interpreter.h"

#include "compiler/emit/spirv/emit.h"
#include "compiler/kernel/index.h"
#include "testing/errors.h"

namespace canter::gpu {
namespace {

constexpr int64_t kSize = 64;

// Two subgroups, with a result of one I32 each and a shared array of as many.
class Interpreter : public testing::Test {
 protected:
  Interpreter() { shader.subgroup_size = 32; }

  Expr number() const { return from_index(shader.invocation, Scalar::I32); }
  // Another invocation, `distance` further on within a circle of `circle`.
  Expr other(int64_t distance, int64_t circle = kSize) const {
    return floor_div(shader.invocation, circle) * circle + floor_mod(shader.invocation + distance, circle);
  }
  Statement share() const { return {.stores = {shader.write(array, shader.invocation, number())}}; }
  Statement output(Expr value) const { return {.stores = {shader.write(0, shader.invocation, value)}}; }
  Statement output_shared(Expr place) const { return output(shader.read(array, place)); }

  std::vector<int32_t> run(Block body) const {
    Shader whole = shader;
    whole.body = std::move(body);
    const GpuFeatures features = described_gpu("nvidia");
    Bytes image = emit_spirv(std::move(whole).with_parallel_loops(), gpu_target(features), {0}).image;
    const Program program = {.results = {{DType::I32, {kSize}}},
                             .code = {std::make_shared<MachineCode>(MachineCode{"test", std::move(image)})},
                             .steps = {{.action = DispatchStep{.buffers = {{Space::Result}}}}}};
    std::vector<int32_t> result(kSize);
    interpreter::run(program, std::array<void*, 1>{result.data()}, {features});
    return result;
  }

  testing::AssertionResult finds(std::string_view fault, const Block& body) const {
    return fails_with(ErrorKind::Internal, fault, [&] { run(body); });
  }

  Shader shader{std::make_shared<kernel::Pool>(), 1, 1, kSize, {"test"}};
  int array = shader.add_array(MemorySpace::Workgroup, Scalar::I32, kSize);
};

TEST_F(Interpreter, FindsAReadThatNoBarrierOrders) {
  EXPECT_EQ(run({share(), barrier(), output_shared(other(1))})[5], 6);
  EXPECT_TRUE(finds("raced for", {share(), output_shared(other(1))}));
}

TEST_F(Interpreter, FindsAWriteThatOvertakesARead) {
  const Statement clear = {.stores = {shader.write(array, shader.invocation, number().like(0))}};
  const Expr last = shader.pool->index(kSize - 1);
  EXPECT_EQ(run({share(), barrier(), output_shared(last), barrier(), clear})[0], kSize - 1);
  EXPECT_TRUE(finds("raced for", {share(), barrier(), output_shared(last), clear}));
}

TEST_F(Interpreter, ASubgroupsBarrierOrdersOnlyItsOwn) {
  EXPECT_EQ(run({share(), barrier(BarrierKind::Subgroup), output_shared(other(1, 32))})[31], 0);
  EXPECT_TRUE(finds("raced for", {share(), barrier(BarrierKind::Subgroup), output_shared(other(1))}));
}

TEST_F(Interpreter, BuffersNeedTheirOwnKindOfBarrier) {
  const auto rotate = [&](BarrierKind kind) {
    const Statement fetch = {
        .stores = {shader.write(array, shader.invocation, load(0, Scalar::I32, kSize, other(1), true))}};
    return Block{output(number()), barrier(kind), fetch, barrier(kind), output_shared(shader.invocation)};
  };
  EXPECT_EQ(run(rotate(BarrierKind::Buffers))[5], 6);
  EXPECT_TRUE(finds("raced for", rotate(BarrierKind::Workgroup)));
}

TEST_F(Interpreter, FindsWritesThatRace) {
  const kernel::Store first = shader.write(0, shader.pool->index(0), number());
  EXPECT_EQ(run({atomic_write(Kind::Add, {first})})[0], kSize * (kSize - 1) / 2);
  EXPECT_TRUE(finds("two writes race", {{.stores = {first}}}));
}

TEST_F(Interpreter, FindsMemoryThatIsNotWritten) { EXPECT_TRUE(finds("not written", {output_shared(other(0))})); }

TEST_F(Interpreter, FindsAccessesOutOfBounds) {
  EXPECT_TRUE(finds("of a buffer of 256", {{.stores = {shader.write(0, shader.invocation + 1, number())}}}));
  EXPECT_TRUE(finds("past the end of an array", {{.stores = {shader.write(array, shader.invocation + 1, number())}}}));
  EXPECT_TRUE(finds("it reads", {output(load(0, Scalar::I32, 2 * kSize, shader.invocation + kSize))}));
}

TEST_F(Interpreter, FindsABarrierThatOnlySomeReach) {
  EXPECT_TRUE(finds("only some invocations", {if_then(in_range(shader.invocation, 32), {barrier()})}));
  EXPECT_TRUE(finds("diverges", {if_then(in_range(shader.invocation, 5), {barrier()})}));
}

}  // namespace
}  // namespace canter::gpu
