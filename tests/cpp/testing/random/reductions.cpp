// Random reductions, windows and contractions.
#include <algorithm>
#include <cmath>

#include "compiler/graph/eval/tensor.h"
#include "testing/random/generator.h"

namespace canter::random {
namespace {

using eval::place;

// Keeps the evaluator quick.
int64_t work_budget(const Generator& g) {
  return std::min<int64_t>(g.elements() * 40, g.depth() == 0 ? 3'000'000 : 100'000);
}

Value lowest(Builder& b, DType dtype) {
  const Type scalar(dtype, {});
  if (is_float(dtype)) return b.splat(scalar, -HUGE_VAL);
  return b.constant(Literal::splat_bits(scalar, is_signed(dtype) ? uint64_t{1} << (bit_width(dtype) - 1) : 0));
}

struct Combining {
  Op op;
  Item input;
  Value identity;
  double bound;  // Of the result.
};

Combining make_combining(Generator& g, Item x, int64_t count) {
  Builder& b = g.builder();
  const Op op = is_float(x.dtype())
                    ? g.choose<Op>({Op::Add, Op::Add, Op::Maximum, Op::Minimum})
                    : g.choose<Op>({Op::Add, Op::Multiply, Op::Maximum, Op::Minimum, Op::Or, Op::And, Op::Xor});
  const double growth = op == Op::Add ? static_cast<double>(count) : 1;
  if (op == Op::Add || (is_float(x.dtype()) && bit_width(x.dtype()) < 16)) x = g.summable(x, growth);
  const Type scalar(x.dtype(), {});
  Value identity = b.splat(scalar, op == Op::Multiply ? 1 : 0);
  if (op == Op::And) identity = b.constant(Literal::splat_bits(scalar, ~uint64_t{0}));
  if (op == Op::Maximum) identity = lowest(b, x.dtype());
  if (op == Op::Minimum) identity = b.unary(is_float(x.dtype()) ? Op::Negate : Op::Not, lowest(b, x.dtype()));
  return {op, x, identity, x.bound * growth};
}

// The greatest element and its first place, as JAX writes it.
void add_argmax(Generator& g, const Item& x, int64_t dimension) {
  Builder& b = g.builder();
  const Type element(x.dtype(), {});
  const Type index(DType::I32, {});
  std::vector<Region> body = {b.region({element, index, element, index}, [](Builder& inner, const Values& p) {
    const Value wins = inner.binary(Op::Or, inner.compare("GT", p[0], p[2]), inner.compare("NE", p[0], p[0]));
    const Value earlier = inner.binary(Op::And, inner.compare("EQ", p[0], p[2]), inner.compare("LT", p[1], p[3]));
    return Values{inner.select(wins, p[0], p[2]), inner.select(inner.binary(Op::Or, wins, earlier), p[1], p[3])};
  })};
  const Ints shape = pick(x.shape(), other_dimensions(x.rank(), {dimension}));
  Node* node = b.node(
      Op::Reduce, {x.value, b.iota(Type(DType::I32, x.shape()), dimension), lowest(b, x.dtype()), b.splat(index, 0)},
      {element.with_shape(shape), index.with_shape(shape)}, {{"dimensions", Ints{dimension}}}, std::move(body));
  if (g.one_in(2)) g.add(x.with(node->result(0)));
  g.add({node->result(1)});
}

// Every window holds at least one element of the base unless that is dilated.
struct Windows {
  Ints sizes, strides, base_dilations, window_dilations, padding, counts;

  void add_plain(int64_t base) { add(base, 1, 1, 1, 1, 0, 0); }

  void add_random(Generator& g, int64_t base, bool dilate_base, bool dilate_window) {
    const int64_t base_dilation = dilate_base && g.one_in(4) ? g.between(2, 3) : 1;
    const int64_t size = std::min(base, g.choose<int64_t>({1, 2, 3, 3, 5}));
    const int64_t dilation = dilate_window && g.one_in(4) && 2 * size <= base ? 2 : 1;
    const int64_t most = g.one_in(3) ? 0 : size - 1;
    const int64_t low = g.between(0, most);
    const int64_t high = g.between(dilate_base && base > 2 * size ? -1 : 0, most);
    add(base, size, g.choose<int64_t>({1, 1, 2, 3}), base_dilation, dilation, low, high);
  }

  void add(int64_t base, int64_t size, int64_t stride, int64_t base_dilation, int64_t dilation, int64_t low,
           int64_t high) {
    sizes.push_back(size);
    strides.push_back(stride);
    base_dilations.push_back(base_dilation);
    window_dilations.push_back(dilation);
    padding.insert(padding.end(), {low, high});
    counts.push_back(((base - 1) * base_dilation + low + high - (size - 1) * dilation) / stride + 1);
  }
};

Windows pooling(Generator& g, const Item& x, bool dilate_base, bool dilate_window) {
  Windows windows;
  const Ints chosen = {g.between(0, x.rank() - 1), g.between(0, x.rank() - 1)};
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (std::ranges::count(chosen, i) == 0) {
      windows.add_plain(x.shape()[i]);
    } else {
      windows.add_random(g, x.shape()[i], dilate_base, dilate_window);
    }
  }
  return windows;
}

// How JAX spells cumsum and its kin.
Windows running(Generator& g, const Item& x, int64_t dimension) {
  Windows windows;
  const bool reverse = g.one_in(3);
  for (int64_t i = 0; i < x.rank(); ++i) {
    const int64_t reach = i == dimension ? x.shape()[i] - 1 : 0;
    windows.add(x.shape()[i], reach + 1, 1, 1, 1, reverse ? 0 : reach, reverse ? reach : 0);
  }
  return windows;
}

Item numeric(Generator& g, const Item& x, double growth) {
  return g.summable(x.dtype() == DType::Bool ? x.with(g.builder().convert(x.value, DType::I32)) : x, growth);
}

Item contraction_result(Generator& g, Op op, const Item& lhs, const Item& rhs, Ints shape, int64_t terms,
                        Attributes attributes) {
  DType dtype = lhs.dtype();
  if (bit_width(dtype) < 32 && g.one_in(2)) dtype = is_float(dtype) ? DType::F32 : DType::I32;
  return {g.builder().op(op, {lhs.value, rhs.value}, Type(dtype, std::move(shape)), std::move(attributes)), lhs.grade,
          lhs.bound * rhs.bound * static_cast<double>(terms)};
}

}  // namespace

void add_reduce(Generator& g) {
  const Item x = g.precise(1);
  const int64_t dimension = g.one_in(2) ? x.rank() - 1 : g.between(0, x.rank() - 1);
  if (g.one_in(5) && x.type().size() <= 20'000) {
    add_argmax(g, g.summable(x, 1), dimension);
    return;
  }
  const Ints dimensions = g.one_in(3) ? g.subset(x.rank()) : Ints{dimension};
  const Combining how = make_combining(g, x, product(pick(x.shape(), dimensions)));
  const Item result = {g.builder().reduce(how.op, how.input.value, how.identity, dimensions), how.input.grade,
                       how.bound};
  g.add(result);
  if (!g.one_in(3)) return;
  // Spread it back over its input, as norms and softmax do.
  Builder& b = g.builder();
  const Value spread = b.broadcast(result.value, x.shape(), other_dimensions(x.rank(), dimensions));
  g.add(result.with(b.select(b.compare("LT", how.input.value, spread), how.input.value, spread)));
}

void add_window(Generator& g) {
  const Item x = g.precise(1);
  const int64_t dimension = g.between(0, x.rank() - 1);
  const bool scans = g.one_in(2) && x.type().size() * x.shape()[dimension] <= work_budget(g);
  const bool dilates = g.one_in(3);
  const Windows windows = scans ? running(g, x, dimension) : pooling(g, x, dilates, dilates);
  Combining how = make_combining(g, x, product(windows.sizes));
  // A window of nothing but holes gives the identity, which may be infinite.
  const bool may_be_infinite = dilates && how.op != Op::Add && how.input.grade == Grade::Whole;
  if (may_be_infinite) how.input = g.fresh(how.input.type(), Grade::Exact);
  const DType dtype = how.input.dtype();
  Node* node = g.builder().node(Op::ReduceWindow, {how.input.value, how.identity}, {Type(dtype, windows.counts)},
                                {{"window_dimensions", windows.sizes},
                                 {"window_strides", windows.strides},
                                 {"base_dilations", windows.base_dilations},
                                 {"window_dilations", windows.window_dilations},
                                 {"padding", windows.padding}},
                                {g.builder().combiner(how.op, dtype)});
  g.add({node->result(), how.input.grade, how.bound});
}

void add_select_and_scatter(Generator& g) {
  Builder& b = g.builder();
  Item x = g.precise(1);
  if (x.type().size() > 20'000) x = g.like(x, g.shape(4, 20'000));
  const Windows windows = pooling(g, x, false, false);
  const auto growth = static_cast<double>(product(windows.sizes));
  x = numeric(g, x, growth * kSmall);
  const Item source = g.tamed(g.like(x, windows.counts));
  const Type scalar(x.dtype(), {});
  const char* direction = g.choose<const char*>({"GE", "GE", "LE", "GT"});
  std::vector<Region> regions = {
      b.region({scalar, scalar},
               [&](Builder& inner, const Values& p) { return Values{inner.compare(direction, p[0], p[1])}; }),
      b.combiner(Op::Add, x.dtype())};
  Node* node =
      b.node(Op::SelectAndScatter, {x.value, source.value, b.splat(scalar, 0)}, {x.type()},
             {{"window_dimensions", windows.sizes}, {"window_strides", windows.strides}, {"padding", windows.padding}},
             std::move(regions));
  g.add({node->result(), x.grade, source.bound * growth});
}

void add_dot(Generator& g) {
  Item x = g.precise(1);
  const Ints order = g.permutation(x.rank());
  const int64_t contracting_count = g.one_in(4) ? g.between(0, std::min<int64_t>(x.rank(), 2)) : 1;
  const int64_t batch_count = g.one_in(3) ? g.between(0, x.rank() - contracting_count) : 0;
  const Ints x_contracting(order.begin(), order.begin() + contracting_count);
  const Ints x_batch(order.end() - batch_count, order.end());
  const Ints x_free = pick(x.shape(), other_dimensions(x.rank(), concatenated(x_contracting, x_batch)));
  const int64_t terms = product(pick(x.shape(), x_contracting));
  const int64_t room = std::min(work_budget(g), 4 * g.elements() * terms) / x.type().size();
  const Ints y_free_sizes = g.shape(g.choose<int64_t>({0, 1, 1, 1, 2}), std::clamp<int64_t>(room, 1, 600));

  const Ints y_order = g.permutation(contracting_count + batch_count + std::ssize(y_free_sizes));
  const Ints y_contracting(y_order.begin(), y_order.begin() + contracting_count);
  const Ints y_batch(y_order.end() - batch_count, y_order.end());
  Ints y_shape(y_order.size());
  place(y_shape, y_contracting, pick(x.shape(), x_contracting));
  place(y_shape, y_batch, pick(x.shape(), x_batch));
  place(y_shape, other_dimensions(y_shape.size(), concatenated(y_contracting, y_batch)), y_free_sizes);
  x = numeric(g, x, static_cast<double>(terms) * kSmall);
  const Item y = g.tamed(g.like(x, y_shape));

  const bool x_first = g.one_in(2);
  Ints shape = pick(x.shape(), x_batch);
  for (const Ints& part : {x_first ? x_free : y_free_sizes, x_first ? y_free_sizes : x_free}) {
    shape.insert(shape.end(), part.begin(), part.end());
  }
  g.add(contraction_result(g, Op::DotGeneral, x_first ? x : y, x_first ? y : x, shape, terms,
                           {{"lhs_batching_dimensions", x_first ? x_batch : y_batch},
                            {"rhs_batching_dimensions", x_first ? y_batch : x_batch},
                            {"lhs_contracting_dimensions", x_first ? x_contracting : y_contracting},
                            {"rhs_contracting_dimensions", x_first ? y_contracting : x_contracting}}));
}

void add_convolution(Generator& g) {
  Item x = g.precise(3);
  if (x.rank() > 5 || x.type().size() * 10 > work_budget(g)) x = g.like(x, g.shape(4, work_budget(g) / 100 + 1));
  // Each order is batch, feature, then the spatial dimensions; the kernel's is output feature, input feature, spatial.
  const Ints input = g.permutation(x.rank());
  const Ints kernel = g.permutation(x.rank());
  const Ints output = g.one_in(2) ? input : g.permutation(x.rank());
  const auto spatial = [](const Ints& order) { return Ints(order.begin() + 2, order.end()); };
  const auto groups_of = [&](int64_t size) { return g.one_in(2) ? size : g.reshaping(size)[0]; };
  const int64_t feature_groups = g.one_in(3) ? groups_of(x.shape()[input[1]]) : 1;
  const int64_t batch_groups = feature_groups == 1 && g.one_in(6) ? groups_of(x.shape()[input[0]]) : 1;
  Windows windows;
  Ints reversal;
  for (const int64_t dimension : spatial(input)) {
    windows.add_random(g, x.shape()[dimension], true, true);
    reversal.push_back(g.one_in(6) ? 1 : 0);
  }
  const int64_t channels = x.shape()[input[1]] / feature_groups;
  const int64_t batch = x.shape()[input[0]] / batch_groups;
  const int64_t terms = channels * product(windows.sizes);
  const int64_t groups = feature_groups * batch_groups;
  const int64_t room = std::min(work_budget(g) / terms, 4 * g.elements()) / (batch * product(windows.counts) * groups);
  const int64_t features = groups * g.awkward_size(std::min<int64_t>(room, 100));
  const auto arranged = [&](const Ints& order, Ints sizes, const Ints& more) {
    sizes.insert(sizes.end(), more.begin(), more.end());
    Ints shape(order.size());
    place(shape, order, sizes);
    return shape;
  };
  x = numeric(g, x, static_cast<double>(terms) * kSmall);
  const Item weights = g.tamed(g.like(x, arranged(kernel, {features, channels}, windows.sizes)));
  g.add(contraction_result(g, Op::Convolution, x, weights, arranged(output, {batch, features}, windows.counts), terms,
                           {{"window_strides", windows.strides},
                            {"padding", windows.padding},
                            {"lhs_dilation", windows.base_dilations},
                            {"rhs_dilation", windows.window_dilations},
                            {"window_reversal", reversal},
                            {"input_batch_dimension", input[0]},
                            {"input_feature_dimension", input[1]},
                            {"input_spatial_dimensions", spatial(input)},
                            {"kernel_output_feature_dimension", kernel[0]},
                            {"kernel_input_feature_dimension", kernel[1]},
                            {"kernel_spatial_dimensions", spatial(kernel)},
                            {"output_batch_dimension", output[0]},
                            {"output_feature_dimension", output[1]},
                            {"output_spatial_dimensions", spatial(output)},
                            {"feature_group_count", feature_groups},
                            {"batch_group_count", batch_groups}}));
}

}  // namespace canter::random
