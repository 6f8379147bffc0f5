#include <algorithm>

#include "compiler/graph/legalize/formula.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

constexpr int64_t kMostCoveringWindows = 9;  // With more, a real scatter does less work.

struct Windows {
  explicit Windows(const Node& node)
      : sizes(node.attributes.ints("window_dimensions")),
        strides(node.attributes.ints("window_strides")),
        padding(node.attributes.ints("padding")) {
    for (size_t i = 0; i < sizes.size(); ++i) covering.push_back((sizes[i] + strides[i] - 1) / strides[i]);
  }

  Ints sizes, strides, padding;
  Ints covering;  // How many windows cover one element, at most.
};

// Each element's row-major position, counting only the dimensions that windows extend along, or all.
Value positions(Builder& builder, const Type& type, const Windows& windows, bool all) {
  Value sum = builder.splat(type, 0);
  int64_t stride = 1;
  for (int64_t i = type.rank() - 1; i >= 0; --i) {
    if (!all && windows.sizes[i] == 1 && windows.strides[i] == 1) continue;
    const Value term =
        builder.binary(Op::Multiply, builder.iota(type, i), builder.splat(type, static_cast<double>(stride)));
    sum = builder.binary(Op::Add, sum, term);
    stride *= type.shape[i];
  }
  return sum;
}

// The position that each window chooses, or -1 if it holds only padding.
Value choose(Builder& builder, const Node& node, const Windows& windows, Value places) {
  const Value operand = node.operands[0];
  const Type element(operand.dtype(), {});
  const Type place(places.dtype(), {});
  Region step = builder.region({element, place, element, place}, [&](Builder& inner, const Values& x) -> Values {
    const Value zero = inner.splat(place, 0);
    const Value prefers = inner.inline_region(node.regions[0], {x[0], x[2]})[0];
    const Value keeps = inner.binary(Op::Or, inner.compare("LT", x[3], zero),
                                     inner.binary(Op::And, inner.compare("GE", x[1], zero), prefers));
    return {inner.select(keeps, x[0], x[2]), inner.select(keeps, x[1], x[3])};
  });
  const Ints ones(windows.sizes.size(), 1);
  const Ints& shape = node.operands[1].shape();
  return builder
      .node(Op::ReduceWindow, {operand, places, builder.splat(element, 0), builder.splat(place, -1)},
            {Type(element.dtype, shape), Type(place.dtype, shape)},
            {{"window_dimensions", windows.sizes},
             {"window_strides", windows.strides},
             {"base_dilations", ones},
             {"window_dilations", ones},
             {"padding", windows.padding}},
            {std::move(step)})
      ->result(1);
}

// For each element of `shape`, the value of the window that starts `back` strides before the element's own.
Value spread(Builder& builder, Value per_window, Value outside, const Ints& shape, const Windows& windows,
             const Ints& back) {
  Ints high, split, dimensions, joined, start, limit;
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t stride = windows.strides[i];
    const int64_t count = std::max<int64_t>((shape[i] + windows.padding[2 * i] + stride - 1) / stride, 1);
    high.push_back(count - back[i] - per_window.shape()[i]);
    dimensions.push_back(std::ssize(split));
    split.insert(split.end(), {count, stride});
    joined.push_back(count * stride);
    start.push_back(-windows.padding[2 * i]);
    limit.push_back(shape[i] - start[i] - joined[i]);
  }
  const Value repeated = builder.broadcast(builder.pad(per_window, outside, back, high), split, dimensions);
  return builder.pad(builder.reshape(repeated, joined), outside, start, limit);
}

Value gather_windows(Builder& builder, const Node& node, const Windows& windows, Value start, const Type& place_type) {
  if (!is_formula(node.regions[1])) return {};
  const Ints& shape = start.shape();
  const Value places = positions(builder, place_type, windows, false);
  const Value chosen = choose(builder, node, windows, places);
  Value total = start;
  for (int64_t i = product(windows.covering) - 1; i >= 0; --i) {
    Ints back(shape.size());
    for (int64_t rest = i, d = std::ssize(shape) - 1; d >= 0; rest /= windows.covering[d--])
      back[d] = rest % windows.covering[d];
    const Value theirs = spread(builder, chosen, builder.splat({place_type.dtype, {}}, -1), shape, windows, back);
    const Value source = spread(builder, node.operands[1], node.operands[2], shape, windows, back);
    const Value combined = apply_to_tensors(builder, node.regions[1], {total, source})[0];
    total = builder.select(builder.compare("EQ", theirs, places), combined, total);
  }
  return total;
}

Value scatter_windows(Builder& builder, Node& node, const Windows& windows, Value start, const Type& place_type) {
  const Value chosen = choose(builder, node, windows, positions(builder, place_type, windows, true));
  const Value flat = builder.reshape(start, {start.type().size()});
  const Attributes attributes = {{"update_window_dims", Ints()},
                                 {"inserted_window_dims", Ints{0}},
                                 {"input_batching_dims", Ints()},
                                 {"scatter_indices_batching_dims", Ints()},
                                 {"scatter_dims_to_operand_dims", Ints{0}},
                                 {"index_vector_dim", chosen.type().rank()}};
  Node* scatter = builder.node(Op::Scatter, {flat, chosen, node.operands[1]}, {flat.type()}, attributes,
                               {std::move(node.regions[1])});
  return builder.reshape(scatter->result(), start.shape());
}

}  // namespace

void lower_select_and_scatter(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::SelectAndScatter) return std::nullopt;
    const Windows windows(node);
    const Type places(node.type().size() > INT32_MAX ? DType::I64 : DType::I32, node.type().shape);
    for (size_t i : {1, 2}) node.operands[i] = builder.convert(node.operands[i], node.type().dtype);
    const Value start = builder.broadcast(node.operands[2], node.type().shape, {});
    const bool few = product(windows.covering) <= kMostCoveringWindows;
    const Value gathered = few ? gather_windows(builder, node, windows, start, places) : Value();
    return Values{gathered ? gathered : scatter_windows(builder, node, windows, start, places)};
  });
}

}  // namespace canter
