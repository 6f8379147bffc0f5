// The ops that take places from data. Those are clamped, or refused, by the run-time sizes and not by the bounds.
#include "compiler/graph/pad/padder.h"

namespace canter::pad {
namespace {

// The indices of a gather or a scatter, as one array for each dimension of the operand that they move along.
struct Indices {
  Indices(Padder& padder, Padded all) : vector_axis(padder.old.attributes.integer("index_vector_dim")) {
    if (vector_axis == all.rank()) {
      all.dims.emplace_back();
      all.value = padder.reshape(all.value, extents_of(all.dims));
    }
    if (!all.dims[vector_axis].is_static()) padder.refuse("the length of an index vector");
    const Dims dims = pick(all.dims, other_dimensions(all.rank(), {vector_axis}));
    for (int64_t i = 0; i < all.dims[vector_axis].extent(); ++i) {
      parts.push_back({padder.reshape(padder.slice_along(all.value, vector_axis, i, i + 1), extents_of(dims)), dims});
    }
    batch = layouts_of(dims);
  }

  // Where a dimension of the original array is among the batch's.
  Ints in_batch(Ints axes) const {
    for (int64_t& axis : axes) axis -= axis > vector_axis ? 1 : 0;
    return axes;
  }

  void conform(Padder& padder, int64_t axis, const Dim& layout) {
    padder.require_equal(batch[axis].size(), layout.size());
    for (Padded& part : parts) part = padder.conform(part, axis, layout);
    batch[axis].factors = layout.factors;
  }

  // The vectors, along a new last dimension.
  Padded joined(Padder& padder) const {
    Dims dims = batch;
    dims.emplace_back();
    Values columns;
    for (const Padded& part : parts) columns.push_back(padder.reshape(part.value, extents_of(dims)));
    dims.back() = Dim(std::ssize(parts));
    if (parts.empty()) return {padder.splat({DType::I32, extents_of(dims)}, 0), dims};
    return {padder.concatenate(columns, std::ssize(batch)), dims};
  }

  int64_t vector_axis;
  Paddeds parts;
  Dims batch;
};

// Whether each index, of any integer type, is in [0, most].
Value is_in_range(Padder& padder, Value index, const Size& most) {
  const Value wide = padder.convert(index, bit_width(index.dtype()) < 32 ? DType::I32 : index.dtype());
  const Value unmoved = padder.compare("EQ", wide, padder.convert(padder.clamp_index(wide, most), wide.dtype()));
  return padder.binary(Op::And, unmoved,
                       padder.compare("GE", padder.value_of(most, wide.shape()), padder.value_of(0, wide.shape())));
}

}  // namespace

Padded pad_dynamic_slice(Padder& padder) {
  Padded x = padder.operand(0);
  const Ints& lengths = padder.ints("slice_sizes");
  Values starts;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    padder.require_at_most(lengths[axis], x.dims[axis].size());
    x = padder.compact(x, axis);
    starts.push_back(padder.clamp_index(padder.operand(1 + axis).value, x.dims[axis].size() - lengths[axis]));
  }
  return {padder.dynamic_slice(x.value, starts, lengths), dims_of(lengths)};
}

// The update's padding must not be written. So its window of the operand is read, and written back with the update in
// it. The window starts before the update where it would otherwise reach past the end.
Padded pad_dynamic_update_slice(Padder& padder) {
  Padded x = padder.operand(0);
  Padded update = padder.operand(1);
  Values starts;
  std::vector<std::pair<int64_t, Value>> offsets;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size length = update.dims[axis].size();
    if (length == x.dims[axis].size()) {
      update = padder.conform(update, axis, x.dims[axis]);
      starts.push_back(padder.value_of(0));
      continue;
    }
    padder.require_at_most(length, x.dims[axis].size());
    x = padder.compact(x, axis);
    update = padder.compact(update, axis);
    starts.push_back(padder.clamp_index(padder.operand(2 + axis).value, x.dims[axis].size() - length));
    if (length.constant()) continue;
    const int64_t extent = std::min(update.dims[axis].extent(), x.dims[axis].extent());
    const Value first = padder.binary(Op::Minimum, starts.back(), padder.value_of(x.dims[axis].extent() - extent));
    const Value back = padder.binary(Op::Subtract, first, std::exchange(starts.back(), first));
    update.value = padder.window(update.value, axis, back, {-extent, 0}, extent);
    offsets.emplace_back(axis, back);
  }
  const Ints shape = update.value.shape();
  for (const auto& [axis, back] : offsets) {
    const Value place =
        padder.binary(Op::Add, padder.iota({DType::I32, shape}, axis), padder.broadcast(back, shape, {}));
    update.value = padder.select(is_in_range(padder, place, update.dims[axis].size() - 1), update.value,
                                 padder.dynamic_slice(x.value, starts, shape));
  }
  return {padder.dynamic_update_slice(x.value, update.value, starts), layouts_of(x.dims)};
}

Padded pad_gather(Padder& padder) {
  Node& node = padder.old;
  Padded x = padder.operand(0);
  Indices indices(padder, padder.operand(1));
  const Sizes lengths = padder.sizes(2, "slice_sizes");
  const Ints moved = padder.ints("start_index_map");
  const Ints batching = padder.ints("operand_batching_dims");
  const Ints indices_batching = indices.in_batch(padder.ints("start_indices_batching_dims"));
  for (size_t i = 0; i < batching.size(); ++i) indices.conform(padder, indices_batching[i], x.dims[batching[i]]);

  Dims window;
  Ints extents(x.rank(), 1);
  for (const int64_t axis : other_dimensions(x.rank(), batching)) {
    const Size size = x.dims[axis].size();
    const bool is_whole = lengths[axis] == size && !contains(moved, axis);
    if (!is_whole) x = padder.compact(x, axis);
    const Dim dim = is_whole ? x.dims[axis] : Dim(lengths[axis]);
    extents[axis] = dim.extent();
    if (!contains(padder.ints("collapsed_slice_dims"), axis)) window.push_back(dim);
    padder.require_at_most(lengths[axis], size);
  }
  // A window at its bound must fit wherever a real one can start.
  for (const int64_t axis : other_dimensions(x.rank(), batching)) {
    const Size room = contains(moved, axis) ? max(x.dims[axis].size() - lengths[axis], 0) : 0;
    x.value = padder.resize(x.value, axis, std::max(x.dims[axis].extent(), room.range().most + extents[axis]));
  }
  const bool may_overrun =
      std::ranges::any_of(moved, [&](int64_t axis) { return !x.dims[axis].is_static() || !lengths[axis].constant(); });
  for (size_t i = 0; may_overrun && i < moved.size(); ++i) {
    indices.parts[i].value = padder.clamp_index(indices.parts[i].value, x.dims[moved[i]].size() - lengths[moved[i]]);
  }

  Dims dims = indices.batch;
  const Ints offsets = padder.ints("offset_dims");
  for (size_t i = 0; i < offsets.size(); ++i) dims.insert(dims.begin() + offsets[i], window[i]);
  node.op = Op::Gather;
  node.attributes.set("slice_sizes", extents);
  node.attributes.set("index_vector_dim", std::ssize(indices.batch));
  node.attributes.set("start_indices_batching_dims", indices_batching);
  node.attributes.set("indices_are_sorted", false);
  return padder.again({x, indices.joined(padder)}, {layouts_of(dims)})[0];
}

// The updates that are padding get the index -1, which drops them. A window whose length varies is cut into single
// elements, so that its padding can be dropped too.
Paddeds pad_scatter(Padder& padder) {
  Node& node = padder.old;
  const size_t count = node.types.size();
  Paddeds inputs = padder.operands(0, count);
  Paddeds updates = padder.operands(count + 1, count);
  Indices indices(padder, padder.operand(count));
  Dims dims = layouts_of(padder.unify(inputs));
  Dims update_dims = layouts_of(padder.unify(updates));
  const auto conform_all = [&](Paddeds& tensors, Dims& layouts, int64_t axis, const Dim& layout) {
    for (Padded& x : tensors) x = padder.conform(x, axis, layout);
    layouts[axis].factors = layout.factors;
  };
  Ints moved = padder.ints("scatter_dims_to_operand_dims");
  Ints inserted = padder.ints("inserted_window_dims");
  Ints window_axes = padder.ints("update_window_dims");
  const Ints batching = padder.ints("input_batching_dims");
  const Ints old_batch = other_dimensions(std::ssize(update_dims), window_axes);
  const Ints update_batching = canter::pick(old_batch, indices.in_batch(padder.ints("scatter_indices_batching_dims")));
  for (size_t i = 0; i < batching.size(); ++i) conform_all(updates, update_dims, update_batching[i], dims[batching[i]]);
  for (size_t i = 0; i < old_batch.size(); ++i) {
    indices.conform(padder, static_cast<int64_t>(i), update_dims[old_batch[i]]);
  }

  Sizes lengths(dims.size(), 1);
  std::vector<std::pair<int64_t, int64_t>> cut;  // The axes of the operand and of the updates.
  const Ints windowed = other_dimensions(std::ssize(dims), concatenated(inserted, batching));
  for (const int64_t axis : other_dimensions(std::ssize(dims), batching)) {
    const int64_t update_axis = contains(windowed, axis) ? window_axes[position(windowed, axis)] : -1;
    if (update_axis >= 0) lengths[axis] = update_dims[update_axis].size();
    if (update_axis >= 0 && lengths[axis] == dims[axis].size() && !contains(moved, axis)) {
      conform_all(updates, update_dims, update_axis, dims[axis]);
      continue;
    }
    conform_all(inputs, dims, axis, Dim(dims[axis].size()));
    if (update_axis < 0) continue;
    padder.require_at_most(lengths[axis], dims[axis].size());
    conform_all(updates, update_dims, update_axis, Dim(lengths[axis]));
    if (!lengths[axis].constant()) cut.emplace_back(axis, update_axis);
  }
  for (const auto& [axis, update_axis] : cut) {
    std::erase(window_axes, update_axis);
    inserted.insert(std::ranges::lower_bound(inserted, axis), axis);
  }

  const Ints batch = other_dimensions(std::ssize(update_dims), window_axes);
  const auto places_in_batch = [&](Ints axes) {
    for (int64_t& axis : axes) axis = position(batch, axis);
    return axes;
  };
  indices.batch = pick(update_dims, batch);
  const Ints shape = extents_of(indices.batch);
  // Along a batching dimension, padding only updates padding.
  Value counts = padder.is_inside(indices.batch, other_dimensions(std::ssize(batch), places_in_batch(update_batching)));
  for (size_t i = 0; i < moved.size(); ++i) {
    Value& index = indices.parts[i].value = padder.broadcast(indices.parts[i].value, shape, places_in_batch(old_batch));
    const Size room = dims[moved[i]].size() - lengths[moved[i]];
    const Value fits = is_in_range(padder, index, room);
    counts = counts ? padder.binary(Op::And, counts, fits) : fits;
    index = padder.clamp_index(index, room);
  }
  for (const auto& [axis, update_axis] : cut) {
    if (!contains(moved, axis)) {
      moved.push_back(axis);
      indices.parts.push_back({padder.value_of(0, shape), indices.batch});
    }
    Value& index = indices.parts[position(moved, axis)].value;
    index = padder.binary(Op::Add, index, padder.iota({DType::I32, shape}, position(batch, update_axis)));
  }
  if (counts && moved.empty()) padder.refuse("the number of updates with no indices");
  if (counts) indices.parts[0].value = padder.select(counts, indices.parts[0].value, padder.value_of(-1, shape));

  node.attributes.set("update_window_dims", window_axes);
  node.attributes.set("inserted_window_dims", inserted);
  node.attributes.set("scatter_dims_to_operand_dims", moved);
  node.attributes.set("scatter_indices_batching_dims", places_in_batch(update_batching));
  node.attributes.set("index_vector_dim", std::ssize(batch));
  node.attributes.set("indices_are_sorted", false);
  inputs.push_back(indices.joined(padder));
  inputs.insert(inputs.end(), updates.begin(), updates.end());
  return padder.again(inputs, std::vector(count, dims));
}

}  // namespace canter::pad
