#include "compiler/gpu/sort.h"

#include "compiler/gpu/workgroup.h"
#include "compiler/kernel/index.h"
#include "support/error.h"

namespace canter::gpu {
namespace {

// Up to here the bitonic network takes fewer launches than the radix sort.
constexpr int64_t kLongestBitonicRow = 4096;

Scalar scalar_of_size(DType dtype) { return kernel::integer_of(8 * byte_width(dtype)); }

}  // namespace

Sorter::Sorter(Scalar type, int key_bits, int64_t rows, int64_t length, const Target& target, Job& job)
    : target_(target), job_(job), length_(length), data_{.type = type, .key_bits = key_bits, .rows = rows} {
  data_.pitch =
      length <= kLongestBitonicRow ? next_power_of_two(length) : kernel::round_up(length, radix_tile(type, target));
  size_ = kernel::round_up(rows * data_.pitch, kBitonicBlock);
  if (size_ > kMostSortedElements)
    fail(ErrorKind::Exhausted, "a GPU sorts at most {} elements, with the padding of each row, not {}",
         kMostSortedElements, size_);
  data_.keys = job.add_scratch(size_ * bytes_of(type));
  data_.places = job.add_scratch(size_ * 4);
}

void Sorter::sort(const std::shared_ptr<kernel::Pool>& pool, const std::function<Expr(Expr, Expr)>& key) {
  const Expr position = pool->fresh_var(size_);
  const Expr row = kernel::min_index(floor_div(position, data_.pitch), data_.rows - 1);
  const Expr place = floor_mod(position, data_.pitch);
  const Expr own = key(row, kernel::min_index(place, length_ - 1));
  const kernel::Stores start = {
      {data_.keys, position, select(in_range(place, length_), own, own.like(-1)), pool->boolean(true)},
      {data_.places, position, from_index(place, Scalar::I32), pool->boolean(true)}};
  schedule({.pool = pool, .buffer_count = buffers_in(job_), .axes = {{position}}, .stores = start}, target_, job_);
  if (length_ <= kLongestBitonicRow) return add_bitonic_sort(data_, target_, job_);
  add_radix_sort(data_, target_, job_);
}

Expr Sorter::key_at(Expr row, Expr rank) const { return load(data_.keys, data_.type, size_, row * data_.pitch + rank); }

Expr Sorter::place_at(Expr row, Expr rank) const {
  return known_index(load(data_.places, Scalar::I32, size_, row * data_.pitch + rank), length_);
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
  Sorter sorter(scalar_of_size(keys.dtype), 8 * byte_width(keys.dtype), size / length, length, target, job);
  sorter.sort(pool, [&](Expr row, Expr place) { return element(0, row, place); });

  const Expr row = pool->fresh_var(size / length);
  const Expr rank = pool->fresh_var(step.specs.back().shape[keys.shape.size() - 1]);
  const Expr place = sorter.place_at(row, rank);
  kernel::Kernel gather{.pool = pool, .buffer_count = buffers_in(job), .axes = {{row}, {rank}}};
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
