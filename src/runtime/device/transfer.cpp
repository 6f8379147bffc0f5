#include "runtime/device/transfer.h"

#include <algorithm>
#include <cstring>

#include "runtime/device/memory.h"
#include "support/error.h"
#include "support/thread_pool.h"

namespace canter {
namespace {

constexpr int64_t kGrainBytes = 128 << 10;
constexpr int64_t kTile = 32;

struct Axis {
  int64_t size;
  int64_t stride;
};

// Drops axes of size 1 and merges those that are contiguous. At least two are left.
std::vector<Axis> merged_axes(const Ints& shape, const Ints& strides) {
  std::vector<Axis> axes = {{1, 0}, {1, 0}};
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    if (axes.back().size == 1 || axes.back().stride == shape[i] * strides[i]) {
      axes.back() = {axes.back().size * shape[i], strides[i]};
    } else {
      axes.push_back({shape[i], strides[i]});
    }
  }
  return axes;
}

// Copies `rows` of the last axis, a tile at a time so that a transposed source is read in whole cache lines.
template <size_t kWidth>
void copy_rows(const std::byte* from, Axis rows, Axis columns, std::byte* to) {
  if (columns.stride == kWidth) {
    for (int64_t i = 0; i < rows.size; ++i) {
      copy_bytes(to + i * columns.size * kWidth, from + i * rows.stride, columns.size * kWidth);
    }
    return;
  }
  for (int64_t first = 0; first < columns.size; first += kTile) {
    for (int64_t i = 0; i < rows.size; ++i) {
      for (int64_t j = first; j < std::min(first + kTile, columns.size); ++j) {
        std::memcpy(to + (i * columns.size + j) * kWidth, from + i * rows.stride + j * columns.stride, kWidth);
      }
    }
  }
}

auto row_copier(int width) {
  switch (width) {
    case 1: return copy_rows<1>;
    case 2: return copy_rows<2>;
    case 4: return copy_rows<4>;
    case 8: return copy_rows<8>;
    default: return copy_rows<16>;
  }
}

void gather(const std::byte* from, const std::vector<Axis>& axes, int width, std::byte* to) {
  const Axis columns = axes.back();
  const Axis rows = axes[axes.size() - 2];
  const int64_t bands = (rows.size + kTile - 1) / kTile;
  int64_t planes = 1;
  for (size_t i = 0; i + 2 < axes.size(); ++i) planes *= axes[i].size;
  const int64_t band_bytes = std::min(kTile, rows.size) * columns.size * width;
  parallel_for(planes * bands, 1 + kGrainBytes / band_bytes, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task % bands * kTile;
      int64_t offset = row * rows.stride;
      int64_t plane = task / bands;
      for (size_t i = axes.size() - 2; i-- > 0; plane /= axes[i].size) offset += plane % axes[i].size * axes[i].stride;
      row_copier(width)(from + offset, {std::min(kTile, rows.size - row), rows.stride}, columns,
                        to + (task / bands * rows.size + row) * columns.size * width);
    }
  });
}

bool is_narrow(DType dtype) { return bit_width(dtype) < 8; }

void store_narrow(DType dtype, const uint8_t* from, int64_t count, uint8_t* to) {
  if (is_packed(dtype)) {
    parallel_for(count / 2, kGrainBytes, [=](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) to[i] = (from[2 * i] & 15) | (from[2 * i + 1] << 4);
    });
    if (count % 2 == 1) to[count / 2] = from[count - 1] & 15;
    return;
  }
  if (dtype == DType::Bool) {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i] != 0 ? 1 : 0;
    return;
  }
  const int spare = 8 - bit_width(dtype);
  const bool extend_sign = is_signed(dtype);
  for (int64_t i = 0; i < count; ++i) {
    const auto high = static_cast<uint8_t>(from[i] << spare);
    to[i] = extend_sign ? static_cast<int8_t>(high) >> spare : high >> spare;
  }
}

}  // namespace

void copy_from_host(const TensorSpec& spec, const void* host, const Ints& byte_strides, std::byte* buffer) {
  const int64_t count = product(spec.shape);
  if (count == 0) return;
  if (!byte_strides.empty() && byte_strides.size() != spec.shape.size()) {
    fail(ErrorKind::Invalid, "an array of rank {} cannot have {} strides", spec.shape.size(), byte_strides.size());
  }
  const int width = byte_width(spec.dtype);
  const std::vector<Axis> axes =
      byte_strides.empty() ? merged_axes({count}, {width}) : merged_axes(spec.shape, byte_strides);
  const auto* from = static_cast<const std::byte*>(host);
  if (!is_narrow(spec.dtype)) {
    gather(from, axes, width, buffer);
    return;
  }
  Allocation dense;
  if (axes.back().size != count || axes.back().stride != 1) {
    dense = Allocation(count, Allocation::Lifetime::Brief);
    gather(from, axes, 1, dense.data());
    from = dense.data();
  }
  store_narrow(spec.dtype, reinterpret_cast<const uint8_t*>(from), count, reinterpret_cast<uint8_t*>(buffer));
}

void copy_to_host(const TensorSpec& spec, const std::byte* buffer, void* host) {
  const int64_t count = product(spec.shape);
  if (!is_narrow(spec.dtype)) {
    copy_bytes(host, buffer, count * byte_width(spec.dtype));
    return;
  }
  const auto mask = static_cast<std::byte>((1 << bit_width(spec.dtype)) - 1);
  const bool packed = is_packed(spec.dtype);
  auto* to = static_cast<std::byte*>(host);
  for (int64_t i = 0; i < count; ++i) to[i] = (packed ? buffer[i / 2] >> (i % 2 * 4) : buffer[i]) & mask;
}

}  // namespace canter
