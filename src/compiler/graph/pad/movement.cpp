// The ops that move elements to places that the sizes decide.
#include "compiler/graph/ir/dynamic_ops.h"
#include "compiler/graph/pad/padder.h"

namespace canter::pad {
namespace {

// The sizes of the result: an operand's elements, or else its type's. A bounded type may leave one to be `open`.
Sizes result_sizes(Padder& padder, size_t operand, const std::function<Size(int64_t axis)>& open) {
  const Ints& shape = padder.old.type().shape;
  const bool is_listed = operand < padder.old.operands.size() &&
                         (!padder.old.type().is_static() || padder.state.known.contains(padder.old.operands[operand]));
  Sizes sizes = is_listed ? padder.sizes(operand) : Sizes(shape.begin(), shape.end());
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != kDynamic) {
      padder.require_equal(std::exchange(sizes[axis], shape[axis]), shape[axis]);
    } else if (!is_listed) {
      sizes[axis] = open(axis);
    }
    padder.require_at_most(0, sizes[axis]);
  }
  return sizes;
}

// Cuts a run of factors into dimensions of these sizes, if that leaves every element where it is.
std::optional<Dims> carve(Sizes factors, const Sizes& sizes) {
  Dims dims;
  auto next = factors.begin();
  for (Size wanted : sizes) {
    Dim& dim = dims.emplace_back();
    while (wanted != 1) {
      if (next == factors.end()) return std::nullopt;
      if (const std::optional<Size> left = exact_div(wanted, *next)) {
        dim.append(*next++);
        wanted = *left;
      } else if (const std::optional<Size> rest = exact_div(*next, wanted); rest && rest->constant()) {
        dim.append(std::exchange(wanted, 1));
        *next = *rest;
      } else {
        return std::nullopt;
      }
    }
  }
  return std::all_of(next, factors.end(), [](const Size& factor) { return factor == 1; }) ? std::optional(dims)
                                                                                          : std::nullopt;
}

// A dimension that a reshape leaves whole keeps what is known of it.
void keep_contents(const Dims& from, Dims& to) {
  int64_t outer = 1;
  for (Dim& dim : to) {
    int64_t before = 1;
    for (const Dim& old : from) {
      if (before == outer && old.factors == dim.factors) dim = old;
      before *= old.extent();
    }
    dim.is_uniform = dim.is_uniform || merged(from).is_uniform;
    outer *= dim.extent();
  }
}

int64_t constant_stride(const Padder& padder, const Size& stride, int64_t least) {
  if (!stride.constant()) padder.refuse("a stride");
  if (stride.range().least < least) fail_at(padder.old, ErrorKind::Invalid, "a stride is too small");
  return stride.range().least;
}

// Exporters write a slice from a start that is data as one up to that start plus a length.
std::optional<Sizes> lengths_of_moving_slice(const Padder& padder) {
  const Node& node = padder.old;
  if (node.op != Op::RealDynamicSlice || padder.state.known.contains(node.operands[1])) return std::nullopt;
  const Node& limit = *node.operands[2].node;
  for (size_t length = 0; limit.op == Op::Add && length < 2; ++length) {
    const auto found = padder.state.known.find(limit.operands[length]);
    if (found != padder.state.known.end() && same_formula(limit.operands[1 - length], node.operands[1])) {
      return found->second;
    }
  }
  return std::nullopt;
}

}  // namespace

Padded pad_iota(Padder& padder) {
  const int64_t axis = padder.old.attributes.integer("iota_dimension");
  Dims dims;
  for (const Size& size : result_sizes(padder, 0, [&](int64_t) -> Size { padder.refuse("its size"); })) {
    dims.emplace_back(size, std::ssize(dims) != axis);
  }
  return {padder.iota({padder.old.type().dtype, extents_of(dims)}, axis), dims};
}

Padded pad_broadcast(Padder& padder) {
  Padded x = padder.operand(0);
  const Ints& places = padder.ints("broadcast_dimensions");
  const auto open = [&](int64_t axis) {
    if (!contains(places, axis)) padder.refuse("a new size");
    return x.dims[position(places, axis)].size();
  };
  Dims dims;
  for (const Size& size : result_sizes(padder, 1, open)) dims.emplace_back(size, true);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    Dim& dim = dims[places[axis]];
    if (x.dims[axis].size() == 1) continue;
    if (x.dims[axis].size() != dim.size()) x = padder.conform(x, axis, dim);
    dim = x.dims[axis];
  }
  return {padder.broadcast(x.value, extents_of(dims), places), dims};
}

Padded pad_reshape(Padder& padder) {
  const Padded x = padder.operand(0);
  const Dim flat = merged(x.dims);
  const Sizes sizes =
      result_sizes(padder, 1, [&](int64_t) { return floor_div(flat.size(), -product(padder.old.type().shape)); });
  Value value = x.value;
  std::optional<Dims> dims = carve(flat.factors, sizes);
  if (dims && product(extents_of(*dims)) == flat.extent()) {
    keep_contents(x.dims, *dims);
  } else {
    dims.emplace();
    for (const Size& size : sizes) dims->emplace_back(size, flat.is_uniform);
    value = padder.conform({padder.reshape(value, {flat.extent()}), {flat}, x.is_costly}, 0, merged(*dims)).value;
  }
  return {padder.reshape(value, extents_of(*dims)), *dims};
}

Padded pad_transpose(Padder& padder) {
  const Padded x = padder.operand(0);
  return {padder.transpose(x.value, padder.ints("permutation")), pick(x.dims, padder.ints("permutation"))};
}

Padded pad_reverse(Padder& padder) {
  Padded x = padder.operand(0);
  for (const int64_t axis : padder.ints("dimensions")) {
    x = padder.compact(x, axis);
    const Dim dim(x.dims[axis].size());
    x.value = padder.window(padder.reverse(x.value, {axis}), axis, dim.extent() - dim.size(), dim.extent());
    x.dims[axis] = dim;
  }
  return x;
}

Padded pad_slice(Padder& padder) {
  Padded x = padder.operand(0);
  const std::optional<Sizes> lengths = lengths_of_moving_slice(padder);
  Sizes starts(x.rank(), 0);
  Sizes limits;
  Sizes strides(x.rank(), 1);
  if (padder.old.op == Op::SetDimensionSize) {
    for (const Dim& dim : x.dims) limits.push_back(dim.size());
    limits[padder.old.attributes.integer("dimension")] = padder.sizes(1)[0];
  } else {
    if (!lengths) starts = padder.sizes(1, "start_indices");
    limits = lengths ? *lengths : padder.sizes(2, "limit_indices");
    strides = padder.sizes(3, "strides");
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size size = x.dims[axis].size();
    const Size length = limits[axis] - starts[axis];
    const int64_t stride = constant_stride(padder, strides[axis], 1);
    if (length == size && stride == 1) continue;
    padder.require_at_most(0, length);
    padder.require_at_most(length, size);
    x = padder.compact(x, axis);
    const Dim dim(floor_div(length + (stride - 1), stride));
    const int64_t span = std::max<int64_t>((dim.extent() - 1) * stride + 1, 0);
    // A start is clamped so that the slice fits, as in a dynamic_slice.
    const Size room = max(size - length, 0);
    if (lengths) {
      const Value start = padder.reshape(padder.slice_along(padder.operand(1).value, 0, axis, axis + 1), {});
      x.value = padder.window(x.value, axis, padder.clamp_index(start, room), {0, room.range().most}, span);
    } else {
      if (padder.old.op == Op::Slice) padder.require_at_most(limits[axis], size);
      const bool is_fixed = padder.old.op == Op::Slice || starts[axis] == 0;
      x.value = padder.window(x.value, axis, is_fixed ? starts[axis] : min(max(starts[axis], 0), room), span);
    }
    Ints steps(x.rank(), 1);
    steps[axis] = stride;
    x.value = padder.slice(x.value, Ints(x.rank(), 0), x.value.shape(), steps);
    x.dims[axis] = dim;
  }
  return x;
}

Padded pad_concatenate(Padder& padder) {
  const int64_t axis = padder.old.attributes.integer("dimension");
  Paddeds parts = padder.operands(0, padder.old.operands.size());
  Dims dims = padder.unify(parts, axis);
  Values values;
  for (Padded& part : parts) values.push_back((part = padder.compact(part, axis)).value);

  // The parts up to the first that varies are in place. Each later one goes over the padding of those before it.
  size_t placed = 1;
  Size size = parts[0].dims[axis].size();
  while (placed < parts.size() && size.constant()) size = size + parts[placed++].dims[axis].size();
  Value whole = padder.concatenate({values.begin(), values.begin() + static_cast<int64_t>(placed)}, axis);
  int64_t room = 0;
  for (const Value value : values) room += value.shape()[axis];
  whole = padder.resize(whole, axis, room);
  for (const Padded& part : std::span(parts).subspan(placed)) {
    whole = padder.dynamic_update_slice(whole, part.value, padder.starts_along(whole, axis, padder.value_of(size)));
    size = size + part.dims[axis].size();
  }
  dims[axis] = Dim(size);
  return {padder.resize(whole, axis, dims[axis].extent()), dims};
}

Padded pad_along(Padder& padder, Padded x, int64_t axis, Value fill, const Size& low, const Size& high, int64_t gap) {
  if (low == 0 && high == 0 && gap == 0) return x;
  x = padder.compact(x, axis);
  const Size size = x.dims[axis].size();
  const Dim dim(low + size + max(size - 1, 0) * gap + high);
  padder.require_at_most(0, dim.size());
  if (high.range().most > 0) x = padder.mask(x, {axis}, fill);
  Ints gaps(x.rank(), 0);
  gaps[axis] = gap;
  const Value spread = padder.pad(x.value, fill, Ints(x.rank(), 0), Ints(x.rank(), 0), gaps);
  x.value = padder.window(spread, axis, -low, dim.extent(), fill);
  x.dims = layouts_of(x.dims);
  x.dims[axis] = dim;
  return x;
}

Padded pad_pad(Padder& padder) {
  Padded x = padder.operand(0);
  const Sizes low = padder.sizes(2, "edge_padding_low");
  const Sizes high = padder.sizes(3, "edge_padding_high");
  const Sizes gaps = padder.sizes(4, "interior_padding");
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t gap = constant_stride(padder, gaps[axis], 0);
    x = pad_along(padder, x, axis, padder.operand(1).value, low[axis], high[axis], gap);
  }
  return x;
}

}  // namespace canter::pad
