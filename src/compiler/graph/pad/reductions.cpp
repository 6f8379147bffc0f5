// The ops that combine or compare elements along a dimension. Its padding is first given a value that changes nothing.
#include <cmath>

#include "compiler/graph/optimize/combiners.h"
#include "compiler/graph/pad/padder.h"

namespace canter::pad {
namespace {

// What the node's region leaves other values alone with. The specification says that its first value does.
Value neutral_element(Padder& padder, size_t input) {
  const Value init = padder.operand(padder.old.types.size() + input).value;
  const Op op = combiner_op(padder.old.regions[0]);
  const DType dtype = padder.operand(input).dtype();
  if (op == Op::Parameter || (dtype == init.dtype() && !is_complex(dtype) && may_repeat(op, init))) return init;
  return padder.constant(identity_of(op, dtype));
}

// One dimension of a window that slides along an array.
struct Slide {
  // With the same padding at run time as at the bound, every window covers the same places.
  Dim apply(Padder& padder, Paddeds& inputs, int64_t axis, const Values& fills) {
    for (Padded& x : inputs) x = padder.compact(x, axis);
    const Size size = inputs[0].dims[axis].size();
    const Size span = (length - 1) * window_dilation + 1;
    const Size dilated = size + max(size - 1, 0) * (base_dilation - 1);
    const Dim result(max(floor_div(low + dilated + high - span, stride) + 1, 0));
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (high.range().most > 0) inputs[i] = padder.mask(inputs[i], {axis}, fills[i]);
    }
    if (!length.constant()) {
      // A running total has a window as long as its array, so that only one of its ends is ever inside.
      const bool runs = length == size && stride * base_dilation * window_dilation == 1;
      const bool is_forward = low == size - 1 && high == 0;
      if (!runs || (!is_forward && (low != 0 || high != size - 1))) padder.refuse("the size of a window");
      length = result.extent();
      (is_forward ? low : high) = length - 1;
      return result;
    }
    if (!low.constant()) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        inputs[i] = pad_along(padder, inputs[i], axis, fills[i], low, high, base_dilation - 1);
      }
      low = 0;
      base_dilation = 1;
    }
    const int64_t extent = inputs[0].dims[axis].extent();
    high =
        (result.extent() - 1) * stride + span - low - extent - std::max<int64_t>(extent - 1, 0) * (base_dilation - 1);
    return result;
  }

  bool is_identity() const { return length == 1 && stride == 1 && base_dilation == 1 && low == 0 && high == 0; }

  Size length, low, high;
  int64_t stride, base_dilation, window_dilation;
};

Ints constants(const Padder& padder, const Sizes& sizes) {
  Ints numbers;
  for (const Size& size : sizes) {
    if (!size.constant()) padder.refuse("a stride or a dilation");
    numbers.push_back(size.range().most);
  }
  return numbers;
}

void set_padding(Node& node, const std::vector<Slide>& slides, const char* base_dilations) {
  Ints padding;
  Ints dilations;
  for (const Slide& slide : slides) {
    padding.insert(padding.end(), {slide.low.range().most, slide.high.range().most});
    dilations.push_back(slide.base_dilation);
  }
  node.attributes.set("padding", padding);
  node.attributes.set(base_dilations, dilations);
}

}  // namespace

Paddeds pad_reduce(Padder& padder) {
  const Node& node = padder.old;
  const size_t count = node.types.size();
  const Ints& axes = padder.ints("dimensions");
  Paddeds inputs = padder.operands(0, count);
  const Dims dims = padder.unify(inputs);
  const Op op = combiner_op(node.regions[0]);
  const Literal* init = constant_of(node.operands[count]);
  const bool may_start_softmax = op == Op::Maximum && axes.size() == 1 && dims[axes[0]].size().range().least > 0 &&
                                 init != nullptr && is_float(init->type().dtype) && init->real(0) == -HUGE_VAL;
  for (size_t i = 0; i < count; ++i) {
    inputs[i] = op == Op::Add ? padder.mask_with_zeros(inputs[i], axes)
                              : padder.mask(inputs[i], axes, neutral_element(padder, i));
  }
  if (may_start_softmax && !dims[axes[0]].is_static()) {
    inputs[0].dims[axes[0]].fill = Dim::Fill::MinusInfinity;
    padder.replace_operand(0, inputs[0]);
  }
  for (const Padded& first : padder.operands(count, count)) inputs.push_back(first);
  return padder.again(inputs, std::vector(count, layouts_of(pick(dims, other_dimensions(std::ssize(dims), axes)))));
}

Paddeds pad_reduce_window(Padder& padder) {
  Node& node = padder.old;
  const size_t count = node.types.size();
  const auto list = [&](size_t place, std::string_view attribute) {
    return node.op == Op::CustomCall ? padder.sizes(2 * count + place) : padder.sizes(2 * count + place, attribute);
  };
  const Sizes lengths = list(0, "window_dimensions");
  const Ints strides = constants(padder, list(1, "window_strides"));
  const Ints base_dilations = constants(padder, list(2, "base_dilations"));
  const Ints window_dilations = constants(padder, list(3, "window_dilations"));
  const Sizes padding = list(4, "padding");
  Paddeds inputs = padder.operands(0, count);
  Dims dims = layouts_of(padder.unify(inputs));
  for (const size_t size : {lengths.size(), strides.size(), base_dilations.size(), window_dilations.size()}) {
    if (size != dims.size() || padding.size() != 2 * size || node.regions.size() != 1) {
      fail_at(node, ErrorKind::Invalid, "it needs a window for each dimension, and a region");
    }
  }
  Values fills;
  for (const Padded& init : padder.operands(count, count)) fills.push_back(init.value);

  std::vector<Slide> slides;
  Ints extents;
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    Slide& slide = slides.emplace_back(Slide{lengths[axis], padding[2 * axis], padding[2 * axis + 1], strides[axis],
                                             base_dilations[axis], window_dilations[axis]});
    const bool repeats_init = !slide.length.constant() && combiner_op(node.regions[0]) != Op::Parameter &&
                              !may_repeat(combiner_op(node.regions[0]), fills[0]);
    if (repeats_init) padder.refuse("the size of a window");
    if (!slide.is_identity()) dims[axis] = slide.apply(padder, inputs, axis, fills);
    extents.push_back(slide.length.range().most);
  }
  node.op = Op::ReduceWindow;
  node.attributes = {
      {"window_dimensions", extents}, {"window_strides", strides}, {"window_dilations", window_dilations}};
  set_padding(node, slides, "base_dilations");
  for (const Padded& init : padder.operands(count, count)) inputs.push_back(init);
  return padder.again(inputs, std::vector(count, dims));
}

Padded pad_dot(Padder& padder) {
  Padded lhs = padder.operand(0);
  Padded rhs = padder.operand(1);
  const Ints& batch = padder.ints("lhs_batching_dimensions");
  const Ints lhs_paired = concatenated(batch, padder.ints("lhs_contracting_dimensions"));
  const Ints rhs_paired =
      concatenated(padder.ints("rhs_batching_dimensions"), padder.ints("rhs_contracting_dimensions"));
  for (size_t i = 0; i < lhs_paired.size(); ++i) padder.unify(lhs, lhs_paired[i], rhs, rhs_paired[i]);
  // Both are masked, since 0 times a NaN is not 0.
  lhs = padder.mask_with_zeros(lhs, padder.ints("lhs_contracting_dimensions"));
  rhs = padder.mask_with_zeros(rhs, padder.ints("rhs_contracting_dimensions"));
  Dims dims = pick(lhs.dims, concatenated(batch, other_dimensions(lhs.rank(), lhs_paired)));
  for (const Dim& dim : pick(rhs.dims, other_dimensions(rhs.rank(), rhs_paired))) dims.push_back(dim);
  return padder.again({lhs, rhs}, {layouts_of(dims)})[0];
}

Padded pad_convolution(Padder& padder) {
  Node& node = padder.old;
  const auto integer = [&](std::string_view name) { return node.attributes.integer(name); };
  Paddeds input = {padder.operand(0)};
  Padded kernel = padder.operand(1);
  const int64_t feature = integer("input_feature_dimension");
  const int64_t kernel_feature = integer("kernel_input_feature_dimension");
  Dim batch = input[0].dims[integer("input_batch_dimension")];
  const Dim outputs = kernel.dims[integer("kernel_output_feature_dimension")];
  if (integer("feature_group_count") == 1) {
    padder.unify(input[0], feature, kernel, kernel_feature);
  } else if (!input[0].dims[feature].is_static() || !kernel.dims[kernel_feature].is_static() || !outputs.is_static()) {
    padder.refuse("the size of a group");
  }
  if (const int64_t groups = integer("batch_group_count"); groups > 1) {
    if (!batch.is_static() || !outputs.is_static()) padder.refuse("the size of a group");
    batch = Dim(batch.extent() / groups);
  }

  Dims dims(kernel.dims.size());
  dims[integer("output_batch_dimension")] = batch;
  dims[integer("output_feature_dimension")] = outputs;
  const Sizes padding = padder.sizes(2, "padding");
  std::vector<Slide> slides;
  for (const int64_t axis : padder.ints("input_spatial_dimensions")) {
    const size_t i = slides.size();
    const Dim& window = kernel.dims[padder.ints("kernel_spatial_dimensions")[i]];
    if (!window.is_static()) padder.refuse("the size of a window");
    slides.push_back({window.size(), padding[2 * i], padding[2 * i + 1], padder.ints("window_strides")[i],
                      padder.ints("lhs_dilation")[i], padder.ints("rhs_dilation")[i]});
    dims[padder.ints("output_spatial_dimensions")[i]] =
        slides.back().apply(padder, input, axis, {padder.zero_of(input[0].value)});
  }
  node.op = Op::Convolution;
  set_padding(node, slides, "lhs_dilation");
  return padder.again({padder.mask_with_zeros(input[0], {feature}), padder.mask_with_zeros(kernel, {kernel_feature})},
                      {layouts_of(dims)})[0];
}

// A new first key puts the padding last.
Paddeds pad_sort(Padder& padder) {
  Node& node = padder.old;
  Paddeds inputs = padder.operands(0, node.operands.size());
  const int64_t axis = wrapped(node.attributes.integer("dimension"), inputs[0].rank());
  for (Padded& x : inputs) x = padder.compact(x, axis);
  const Dims dims = layouts_of(padder.unify(inputs));
  const Value inside = padder.is_inside(dims, {axis});
  if (!inside) return padder.again(inputs, std::vector(inputs.size(), dims));

  // The padding holds one value, since the comparator may not order whatever else was there.
  for (Padded& x : inputs) x = padder.mask_with_zeros(x, {axis});
  inputs.insert(inputs.begin(), {padder.unary(Op::Not, inside), dims});
  std::vector<Type> types = types_of(node.regions[0].parameters);
  types.insert(types.begin(), 2, Type(DType::Bool, {}));
  Values values;
  for (const Padded& x : inputs) values.push_back(x.value);
  Region comparator = padder.region(types, [&](Builder& inner, const Values& x) {
    const Value is_before = inner.inline_region(node.regions[0], {x.begin() + 2, x.end()})[0];
    const Value is_tied = inner.compare("EQ", x[0], x[1]);
    return Values{inner.binary(Op::Or, inner.compare("LT", x[0], x[1]), inner.binary(Op::And, is_tied, is_before))};
  });
  Paddeds results;
  for (const Value result : padder.node(Op::Sort, values, types_of(values), node.attributes, {comparator})->results()) {
    if (result.index > 0) results.push_back({result, dims});
  }
  return results;
}

// The padding is the lowest value there is, and a tie goes to the lower index.
Paddeds pad_top_k(Padder& padder) {
  Node& node = padder.old;
  Padded x = padder.operand(0);
  if (x.rank() == 0 || node.types.size() != 2) fail_at(node, ErrorKind::Invalid, "it needs an array and two results");
  const int64_t axis = x.rank() - 1;
  const Size count = node.op == Op::TopK ? node.attributes.integer("k") : padder.sizes(1).at(0);
  padder.require_at_most(count, x.dims[axis].size());
  const Literal lowest = is_float(x.dtype())
                             ? Literal::splat_bits({x.dtype(), {}}, ~uint64_t{0} >> (64 - bit_width(x.dtype())))
                             : identity_of(Op::Maximum, x.dtype());
  x = padder.mask(padder.compact(x, axis), {axis}, padder.constant(lowest));
  Dims dims = layouts_of(x.dims);
  dims[axis] = Dim(min(count, x.dims[axis].extent()));
  node.op = Op::TopK;
  node.attributes = {{"k", dims[axis].extent()}};
  return padder.again({x}, {dims, dims});
}

// The ops that work on their last dimensions, once for each place in the others.
Paddeds pad_batched(Padder& padder) {
  const Node& node = padder.old;
  Paddeds inputs = padder.operands(0, node.operands.size());
  const int64_t batch_rank = inputs[0].rank() - (node.op == Op::Fft ? std::ssize(padder.ints("fft_length")) : 2);
  for (int64_t axis = 0; axis < batch_rank; ++axis) padder.unify(inputs[0], axis, inputs.back(), axis);
  Dims dims = layouts_of(inputs[0].dims);
  for (int64_t axis = batch_rank; axis < std::ssize(dims); ++axis) {
    const auto varies = [&](const Padded& x) { return !x.dims[axis].is_static(); };
    if (std::ranges::any_of(inputs, varies)) padder.refuse("a size that is not of its batch");
    const int64_t declared = node.type().shape[axis];
    dims[axis] = declared != kDynamic ? Dim(declared) : inputs.back().dims[axis];
  }
  return padder.again(inputs, {layouts_of(dims)});
}

}  // namespace canter::pad
