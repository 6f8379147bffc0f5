// Views, concatenation, padding, dynamic slices, gather and scatter.
#include <algorithm>

#include "compiler/graph/eval/scalar.h"
#include "compiler/graph/eval/tensor.h"

namespace canter::eval {
namespace {

// The result whose element at each index is the operand's at source(index, i) in dimension i.
template <typename Source>
Tensor view(const Node& node, const Tensor& x, const Source& source) {
  Ints from(x.shape.size());
  return generate(node.type(), [&](const Ints& index) {
    for (size_t i = 0; i < from.size(); ++i) from[i] = source(index, i);
    return x[from];
  });
}

// Writes each element of `x` that lands inside `result` at start + index * step.
void paste(Tensor& result, const Tensor& x, const Ints& start, const Ints& step) {
  Ints to(start.size());
  for_each_index(x.shape, [&](const Ints& index) {
    for (size_t i = 0; i < to.size(); ++i) to[i] = start[i] + index[i] * step[i];
    if (result.contains(to)) result[to] = x[index];
  });
}

Ints clamped_start(const Operands& operands, size_t first, const Ints& sizes) {
  Ints start;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Tensor& index = *operands[first + i];
    start.push_back(
        std::clamp<int64_t>(to_integer(index.dtype, index.elements[0]), 0, operands[0]->shape[i] - sizes[i]));
  }
  return start;
}

// How a gather's result, or a scatter's updates, map to the operand.
class IndexedWindows {
 public:
  struct Names {
    const char *window, *collapsed, *operand_batching, *indices_batching, *index_map;
  };

  IndexedWindows(const Node& node, const Names& names, const Tensor& operand, const Tensor& indices, size_t rank)
      : indices_(indices),
        operand_rank_(operand.shape.size()),
        vector_dimension_(
            node.attributes.find("index_vector_dim") != nullptr ? node.attributes.integer("index_vector_dim") : 0),
        window_(ints_or(node, names.window)),
        batch_(other_dimensions(rank, window_)),
        operand_batching_(ints_or(node, names.operand_batching)),
        indices_batching_(ints_or(node, names.indices_batching)),
        index_map_(ints_or(node, names.index_map)),
        operand_window_(
            other_dimensions(operand_rank_, concatenated(ints_or(node, names.collapsed), operand_batching_))),
        indices_batch_(other_dimensions(indices.shape.size(), {vector_dimension_})) {}

  // The operand index for `index`. `limit(dimension, start)` may move the window's start.
  template <typename Limit>
  Ints locate(const Ints& index, const Limit& limit) const {
    Ints at(indices_.shape.size());
    place(at, indices_batch_, pick(index, batch_));
    Ints result(operand_rank_, 0);
    place(result, operand_batching_, pick(at, indices_batching_));
    for (size_t i = 0; i < index_map_.size(); ++i) {
      if (vector_dimension_ < at.size()) at[vector_dimension_] = static_cast<int64_t>(i);
      result[index_map_[i]] = limit(index_map_[i], to_integer(indices_.dtype, indices_[at]));
    }
    for (size_t i = 0; i < window_.size(); ++i) result[operand_window_[i]] += index[window_[i]];
    return result;
  }

  const Ints& window() const { return window_; }
  const Ints& batch() const { return batch_; }

 private:
  const Tensor& indices_;
  size_t operand_rank_;
  int64_t vector_dimension_;
  Ints window_, batch_, operand_batching_, indices_batching_, index_map_, operand_window_, indices_batch_;
};

Tensor gather(const Node& node, const Tensor& x, const Tensor& indices) {
  const IndexedWindows windows(node,
                               {"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                                "start_indices_batching_dims", "start_index_map"},
                               x, indices, node.type().shape.size());
  const Ints& sizes = node.attributes.ints("slice_sizes");
  const auto clamp = [&](int64_t i, int64_t start) { return std::clamp<int64_t>(start, 0, x.shape[i] - sizes[i]); };
  return generate(node.type(), [&](const Ints& index) {
    const Ints from = windows.locate(index, clamp);
    return x.contains(from) ? x[from] : 0;  // Outside only where a collapsed dimension's slice is empty.
  });
}

}  // namespace

Tensor evaluate_movement(const Node& node, const Operands& operands) {
  const Tensor& x = *operands[0];
  const Attributes& attributes = node.attributes;
  const Ints ones(x.shape.size(), 1);
  switch (node.op) {
    case Op::BroadcastInDim: {
      const Ints& dimensions = attributes.ints("broadcast_dimensions");
      return view(node, x, [&](const Ints& index, size_t i) { return x.shape[i] == 1 ? 0 : index[dimensions[i]]; });
    }
    case Op::Barrier:
    case Op::Materialize: return x;
    case Op::Reshape: {
      Tensor result = x;
      result.shape = node.type().shape;
      return result;
    }
    case Op::Reverse: {
      const Ints& dimensions = attributes.ints("dimensions");
      return view(node, x, [&](const Ints& index, size_t i) {
        return std::ranges::count(dimensions, i) != 0 ? x.shape[i] - 1 - index[i] : index[i];
      });
    }
    case Op::Slice: {
      const Ints& start = attributes.ints("start_indices");
      const Ints& strides = attributes.ints("strides");
      return view(node, x, [&](const Ints& index, size_t i) { return start[i] + index[i] * strides[i]; });
    }
    case Op::Transpose: {
      Ints inverse(x.shape.size());
      place(inverse, attributes.ints("permutation"), sequence(std::ssize(inverse)));
      return view(node, x, [&](const Ints& index, size_t i) { return index[inverse[i]]; });
    }
    case Op::Concatenate: {
      const int64_t dimension = attributes.integer("dimension");
      Tensor result(node.type());
      Ints start(x.shape.size(), 0);
      for (const Tensor* part : operands) {
        paste(result, *part, start, ones);
        start[dimension] += part->shape[dimension];
      }
      return result;
    }
    case Op::Pad: {
      Tensor result(node.type(), operands[1]->elements[0]);
      Ints step = attributes.ints("interior_padding");
      for (int64_t& gap : step) ++gap;
      paste(result, x, attributes.ints("edge_padding_low"), step);
      return result;
    }
    case Op::DynamicSlice: {
      const Ints start = clamped_start(operands, 1, node.type().shape);
      return view(node, x, [&](const Ints& index, size_t i) { return start[i] + index[i]; });
    }
    case Op::DynamicUpdateSlice: {
      Tensor result = x;
      paste(result, *operands[1], clamped_start(operands, 2, operands[1]->shape), ones);
      return result;
    }
    case Op::Gather: return gather(node, x, *operands[1]);
    case Op::Unpack: {
      Tensor result(node.type());
      for (size_t i = 0; i < result.elements.size(); ++i) result.elements[i] = (x.elements[i / 2] >> (i % 2 * 4)) & 15;
      return result;
    }
    default: fail_at(node, ErrorKind::Unsupported, "the evaluator knows only the core ops");
  }
}

std::vector<Tensor> evaluate_scatter(const Node& node, const Operands& operands, const ScalarCall& call) {
  const size_t count = node.types.size();
  const Region& update = node.regions[0];
  std::vector<Tensor> results;
  for (size_t i = 0; i < count; ++i) {
    results.emplace_back(node.types[i]);
    std::ranges::transform(operands[i]->elements, results[i].elements.begin(),
                           [&](Bits bits) { return convert(operands[i]->dtype, results[i].dtype, bits); });
  }
  const Ints& shape = operands[count + 1]->shape;
  const IndexedWindows windows(node,
                               {"update_window_dims", "inserted_window_dims", "input_batching_dims",
                                "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"},
                               results[0], *operands[count], shape.size());
  const auto keep = [](int64_t /*dimension*/, int64_t start) {
    return std::clamp(start, INT64_MIN / 2, INT64_MAX / 2);
  };
  Ints last = pick(shape, windows.window());
  for (int64_t& size : last) --size;
  Ints index(shape.size());
  std::vector<Bits> arguments(2 * count);
  for_each_index(pick(shape, windows.batch()), [&](const Ints& batch) {
    place(index, windows.batch(), batch);
    for (const Ints& corner : {Ints(last.size(), 0), last}) {
      place(index, windows.window(), corner);
      if (!results[0].contains(windows.locate(index, keep))) return;
    }
    for_each_index(pick(shape, windows.window()), [&](const Ints& window) {
      place(index, windows.window(), window);
      const Ints to = windows.locate(index, keep);
      for (size_t i = 0; i < count; ++i) {
        const Tensor& updates = *operands[count + 1 + i];
        arguments[i] = results[i][to];
        arguments[count + i] = convert(updates.dtype, results[i].dtype, updates[index]);
      }
      const std::vector<Bits> updated = call(update, arguments);
      for (size_t i = 0; i < count; ++i) results[i][to] = updated[i];
    });
  });
  return results;
}

}  // namespace canter::eval
