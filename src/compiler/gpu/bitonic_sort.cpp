// A bitonic network over keys and their places, whose exchanges all point one way. Those within a block happen in
// shared memory. Its two shaders serve every shape.
#include <algorithm>
#include <bit>

#include "compiler/gpu/sort.h"
#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

constexpr int64_t kBlock = kBitonicBlock;
constexpr int64_t kBlockLevels = std::countr_zero(uint64_t{kBlock});
constexpr int64_t kMostLevels = 32;
enum Buffer : uint8_t { kKeys, kPlaces, kBuffers };

// Orders pair number `pair` of those that differ in `bit`. The first stage of a `level` mirrors the lower bits too.
// `read` gives an element of the keys or of the places, which `first` and the next buffer hold.
Statement exchange(Expr pair, Expr level, Expr bit, int first, int64_t size,
                   const std::function<Expr(int, Expr)>& read) {
  const Expr number = from_index(pair, Scalar::I32);
  const Expr distance = binary(Kind::Shl, number.like(1), from_index(bit, Scalar::I32));
  const Expr low = number + (number & -distance);
  const Expr mirrors = in_range(level - bit - 1, 1);
  const std::array places = {known_index(low, size),
                             known_index(low ^ select(mirrors, distance * 2 - 1, distance), size)};
  const Expr a = read(first, places[0]);
  const Expr b = read(first, places[1]);
  const Expr swaps =
      compare(Kind::ULt, b, a) | (equal(a, b) & (read(first + 1, places[1]) < read(first + 1, places[0])));
  Statement write;
  for (const int buffer : {first, first + 1}) {
    for (const size_t i : {0, 1}) write.stores.push_back({buffer, places[i], read(buffer, places[1 - i]), swaps});
  }
  return write;
}

// One stage, whose level and bit are the parameters.
Shader across_blocks(Scalar type, int64_t invocations) {
  Shader shader(std::make_shared<kernel::Pool>(), kBuffers, kMostSortedElements / 2 / invocations, invocations,
                {"bitonic-exchange"});
  shader.parameters = {shader.pool->fresh_var(kMostLevels), shader.pool->fresh_var(kMostLevels)};
  auto read = [&](int buffer, Expr place) {
    return load(buffer, buffer == kKeys ? type : Scalar::I32, kMostSortedElements, place, true);
  };
  shader.body = {exchange(shader.group * invocations + shader.invocation, shader.parameters[0], shader.parameters[1],
                          kKeys, kMostSortedElements, read)};
  return shader;
}

// The stages that stay within a block, of the levels from one parameter up to the other.
Shader within_blocks(Scalar type, int64_t invocations) {
  Shader shader(std::make_shared<kernel::Pool>(), kBuffers, kMostSortedElements / kBlock, invocations,
                {"bitonic-block"});
  kernel::Pool& pool = *shader.pool;
  shader.parameters = {pool.fresh_var(kMostLevels), pool.fresh_var(kMostLevels)};
  const std::array arrays = {shader.add_array(MemorySpace::Workgroup, type, kBlock),
                             shader.add_array(MemorySpace::Workgroup, Scalar::I32, kBlock)};
  Statement fetch;
  Statement put_back;
  for (int64_t first = 0; first < kBlock; first += invocations) {
    const Expr local = shader.invocation + first;
    const Expr place = shader.group * kBlock + local;
    for (const int buffer : {kKeys, kPlaces}) {
      fetch.stores.push_back(shader.write(
          arrays[buffer], local, load(buffer, shader.buffers[arrays[buffer]].type, kMostSortedElements, place, true)));
      put_back.stores.push_back(shader.write(buffer, place, shader.read(arrays[buffer], local)));
    }
  }
  const Expr level = pool.fresh_var(kMostLevels);
  const Expr stage = pool.fresh_var(kBlockLevels);
  const Expr stages = kernel::min_index(level, kBlockLevels);
  Block each_stage;
  for (int64_t first = 0; first < kBlock / 2; first += invocations) {
    each_stage.push_back(exchange(shader.invocation + first, level, stages - stage - 1, arrays[0], kBlock,
                                  [&](int array, Expr place) { return shader.read(array, place); }));
  }
  each_stage.push_back(barrier());
  shader.body = {fetch, barrier(),
                 for_range(level, shader.parameters[0], shader.parameters[1],
                           {for_range(stage, pool.index(0), stages, each_stage)}),
                 put_back};
  return shader;
}

}  // namespace

void add_bitonic_sort(const KeyedRows& data, const Target& target, Job& job) {
  const int64_t size = kernel::round_up(data.rows * data.pitch, kBlock);
  const int64_t invocations = full_group(target);
  const auto levels = static_cast<uint32_t>(std::countr_zero(static_cast<uint64_t>(data.pitch)));
  const size_t within = job.shaders.size();
  job.shaders.push_back(within_blocks(data.type, invocations).with_parallel_loops());
  if (levels > kBlockLevels) job.shaders.push_back(across_blocks(data.type, invocations).with_parallel_loops());
  auto launch = [&](size_t shader, uint32_t first, uint32_t second) {
    const int64_t groups = shader == within ? size / kBlock : size / 2 / invocations;
    job.launches.push_back({shader,
                            {data.keys, data.places},
                            groups,
                            static_cast<double>(size) * (shader == within ? 200 : 20),
                            {first, second}});
  };
  launch(within, 1, std::min<uint32_t>(levels, kBlockLevels) + 1);
  for (uint32_t level = kBlockLevels + 1; level <= levels; ++level) {
    for (uint32_t bit = level - 1; bit >= kBlockLevels; --bit) launch(within + 1, level, bit);
    launch(within, level, level + 1);
  }
}

}  // namespace canter::gpu
