// A bitonic network over keys and their places, whose exchanges all point one way. Those within a block happen in
// shared memory. Its two shaders serve every shape.
#include <algorithm>
#include <bit>

#include "compiler/gpu/schedule.h"
#include "compiler/kernel/index.h"
#include "support/error.h"

namespace canter::gpu {
namespace {

constexpr int64_t kBlockLevels = 9;
constexpr int64_t kBlock = int64_t{1} << kBlockLevels;
constexpr int64_t kMostElements = int64_t{1} << 28;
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
  Shader shader(std::make_shared<kernel::Pool>(), kBuffers, kMostElements / 2 / invocations, invocations,
                {"bitonic-exchange"});
  shader.parameters = {shader.pool->fresh_var(kMostLevels), shader.pool->fresh_var(kMostLevels)};
  auto read = [&](int buffer, Expr place) {
    return load(buffer, buffer == kKeys ? type : Scalar::I32, kMostElements, place, true);
  };
  shader.body = {exchange(shader.group * invocations + shader.invocation, shader.parameters[0], shader.parameters[1],
                          kKeys, kMostElements, read)};
  return shader;
}

// The stages that stay within a block, of the levels from one parameter up to the other.
Shader within_blocks(Scalar type, int64_t invocations) {
  Shader shader(std::make_shared<kernel::Pool>(), kBuffers, kMostElements / kBlock, invocations, {"bitonic-block"});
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
          arrays[buffer], local, load(buffer, shader.buffers[arrays[buffer]].type, kMostElements, place, true)));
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

Scalar scalar_of_size(DType dtype) { return kernel::integer_of(8 * byte_width(dtype)); }

}  // namespace

Sorter::Sorter(Scalar type, int64_t rows, int64_t length, Job& job)
    : job_(job),
      type_(type),
      rows_(rows),
      length_(length),
      pitch_(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length)))),
      size_(kernel::round_up(rows * pitch_, kBlock)),
      keys_(job.add_scratch(size_ * bytes_of(type))),
      places_(job.add_scratch(size_ * 4)) {
  if (size_ > kMostElements)
    fail(ErrorKind::Exhausted, "a GPU sorts at most {} elements, with each row rounded up to a power of two, not {}",
         kMostElements, size_);
}

void Sorter::sort(const std::shared_ptr<kernel::Pool>& pool, const std::function<Expr(Expr, Expr)>& key,
                  const Target& target) {
  const Expr position = pool->fresh_var(size_);
  const Expr place = floor_mod(position, pitch_);
  const Expr own =
      key(kernel::min_index(floor_div(position, pitch_), rows_ - 1), kernel::min_index(place, length_ - 1));
  const kernel::Stores start = {
      {keys_, position, select(in_range(place, length_), own, own.like(-1)), pool->boolean(true)},
      {places_, position, from_index(place, Scalar::I32), pool->boolean(true)}};
  schedule({.pool = pool, .buffer_count = buffer_count(), .axes = {{position}}, .stores = start}, target, job_);

  const int64_t invocations = full_group(target);
  const auto levels = static_cast<uint32_t>(std::countr_zero(static_cast<uint64_t>(pitch_)));
  const size_t within = job_.shaders.size();
  job_.shaders.push_back(within_blocks(type_, invocations).with_parallel_loops());
  if (levels > kBlockLevels) job_.shaders.push_back(across_blocks(type_, invocations).with_parallel_loops());
  auto launch = [&](size_t shader, uint32_t first, uint32_t second) {
    const int64_t groups = shader == within ? size_ / kBlock : size_ / 2 / invocations;
    job_.launches.push_back({shader,
                             {keys_, places_},
                             groups,
                             static_cast<double>(size_) * (shader == within ? 200 : 20),
                             {first, second}});
  };
  launch(within, 1, std::min<uint32_t>(levels, kBlockLevels) + 1);
  for (uint32_t level = kBlockLevels + 1; level <= levels; ++level) {
    for (uint32_t bit = level - 1; bit >= kBlockLevels; --bit) launch(within + 1, level, bit);
    launch(within, level, level + 1);
  }
}

Expr Sorter::key_at(Expr row, Expr rank) const { return load(keys_, type_, size_, row * pitch_ + rank); }

Expr Sorter::place_at(Expr row, Expr rank) const {
  return known_index(load(places_, Scalar::I32, size_, row * pitch_ + rank), length_);
}

void schedule_sort(const RoutineStep& step, const Target& target, Job& job) {
  const TensorSpec& keys = step.specs[0];
  const int64_t length = keys.shape.back();
  const int64_t size = product(keys.shape);
  const auto pool = std::make_shared<kernel::Pool>();
  // A complex value is two elements.
  auto parts_of = [&](size_t buffer) { return step.specs[buffer].shape.size() > keys.shape.size() ? 2 : 1; };
  auto element = [&](int buffer, Expr row, Expr place, int part = 0) {
    const int parts = parts_of(buffer);
    return load(buffer, scalar_of_size(step.specs[buffer].dtype), size * parts, (row * length + place) * parts + part);
  };
  Sorter sorter(scalar_of_size(keys.dtype), size / length, length, job);
  sorter.sort(pool, [&](Expr row, Expr place) { return element(0, row, place); }, target);

  const Expr row = pool->fresh_var(size / length);
  const Expr rank = pool->fresh_var(step.specs.back().shape[keys.shape.size() - 1]);
  const Expr place = sorter.place_at(row, rank);
  kernel::Kernel gather{.pool = pool, .buffer_count = sorter.buffer_count(), .axes = {{row}, {rank}}};
  int operand = 0;
  for (size_t i = 0; i < step.config.size(); ++i) {
    const int result = static_cast<int>(step.inputs + i);
    operand += step.config[i] == 'v' ? 1 : 0;
    for (int part = 0; part < parts_of(result); ++part) {
      const Expr value = step.config[i] == 'v' ? element(operand, row, place, part) : from_index(place, Scalar::I32);
      gather.stores.push_back(
          {result, (row * rank.extent() + rank) * parts_of(result) + part, value, pool->boolean(true)});
    }
  }
  schedule(gather, target, job);
}

}  // namespace canter::gpu
