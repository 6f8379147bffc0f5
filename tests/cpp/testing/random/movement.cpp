// Random ops that move elements.
#include <algorithm>

#include "compiler/graph/eval/tensor.h"
#include "testing/random/generator.h"

namespace canter::random {
namespace {

Item merged(Value value, const Item& a, const Item& b) { return {value, a.grade, std::max(a.bound, b.bound)}; }

Value broadcast(Generator& g, Value x) {
  Ints shape = x.shape();
  Ints dimensions = sequence(x.type().rank());
  const int64_t size = g.awkward_size(std::max<int64_t>(g.elements() / x.type().size(), 2));
  if (const auto unit = std::ranges::find(shape, 1); unit != shape.end()) {
    *unit = size;
  } else {
    const int64_t added = g.between(0, x.type().rank());
    shape.insert(shape.begin() + added, size);
    for (int64_t& dimension : dimensions) dimension += dimension >= added ? 1 : 0;
  }
  return g.builder().broadcast(x, shape, dimensions);
}

Value slice(Generator& g, Value x) {
  Ints start;
  Ints limit;
  Ints strides;
  for (const int64_t size : x.shape()) {
    const bool whole = g.one_in(2);
    start.push_back(whole ? 0 : g.between(0, (size - 1) / 2));
    limit.push_back(whole ? size : g.between(start.back() + 1, size));
    strides.push_back(g.one_in(4) ? g.between(2, 3) : 1);
  }
  return g.builder().slice(x, start, limit, strides);
}

Ints window_in(Generator& g, const Ints& shape) {
  Ints sizes;
  for (const int64_t size : shape) sizes.push_back(g.choose<int64_t>({1, size, g.between(1, size)}));
  return sizes;
}

// The dimension numbers that gather and scatter share.
struct Indexing {
  Ints sizes, collapsed, operand_batching, indices_batching, index_map, window_dimensions;
  int64_t vector_dimension = 0;
  Value indices;
  Ints windows_shape;  // Of a gather's result or a scatter's updates.
};

Indexing make_indexing(Generator& g, const Ints& shape) {
  Indexing result = {.sizes = window_in(g, shape)};
  const Ints order = g.permutation(std::ssize(shape));
  result.index_map.assign(order.begin(), order.begin() + (g.one_in(3) ? g.between(1, std::ssize(order)) : 1));
  if (result.index_map.size() < order.size() && g.one_in(3)) result.operand_batching = {order.back()};
  Ints batch;
  for (const int64_t dimension : result.operand_batching) {
    result.sizes[dimension] = 1;
    batch.push_back(shape[dimension]);
  }
  Ints window;
  for (const int64_t dimension : other_dimensions(shape.size(), result.operand_batching)) {
    if (std::ranges::count(result.index_map, dimension) != 0 && g.one_in(2)) result.sizes[dimension] = 1;
    if (result.sizes[dimension] == 1 && !g.one_in(3)) {
      result.collapsed.push_back(dimension);
    } else {
      window.push_back(result.sizes[dimension]);
    }
  }
  for (const int64_t size :
       g.shape(g.between(0, 2), std::max<int64_t>(g.elements() / product(window) / product(batch), 2))) {
    batch.push_back(size);
  }

  Ints indices_shape = batch;
  result.vector_dimension = g.one_in(4) ? g.between(0, std::ssize(batch)) : std::ssize(batch);
  if (result.index_map.size() > 1 || result.vector_dimension < std::ssize(batch) || g.one_in(2)) {
    indices_shape.insert(indices_shape.begin() + result.vector_dimension, std::ssize(result.index_map));
  }
  if (!result.operand_batching.empty()) result.indices_batching = {result.vector_dimension == 0 ? 1 : 0};
  result.indices = g.indices(indices_shape, shape[order[0]] - result.sizes[order[0]], g.index_dtype());

  const auto rank = static_cast<int64_t>(batch.size() + window.size());
  const Ints places = g.one_in(2) ? g.permutation(rank) : sequence(rank);
  result.window_dimensions.assign(places.begin() + std::ssize(batch), places.end());
  std::ranges::sort(result.window_dimensions);
  result.windows_shape.resize(rank);
  eval::place(result.windows_shape, result.window_dimensions, window);
  eval::place(result.windows_shape, other_dimensions(rank, result.window_dimensions), batch);
  return result;
}

}  // namespace

void add_view(Generator& g) {
  Builder& b = g.builder();
  const Item x = g.any();
  switch (x.rank() == 0 ? 0 : g.between(x.rank() < 6 ? 0 : 1, 6)) {
    case 0: g.add(x.with(broadcast(g, x.value))); break;
    case 1: g.add(x.with(b.reshape(x.value, g.reshaping(x.type().size())))); break;
    case 2: g.add(x.with(b.reverse(x.value, g.subset(x.rank())))); break;
    case 3:
    case 4: g.add(x.with(slice(g, x.value))); break;
    default: g.add(x.with(b.transpose(x.value, g.permutation(x.rank()))));
  }
}

void add_join(Generator& g) {
  Item x = g.any(1);
  if (x.type().size() > 2 * g.elements()) x = g.like(x, g.shape(2, g.elements()));
  if (g.one_in(2)) {
    Ints low(x.rank());
    Ints high(x.rank());
    Ints interior(x.rank());
    for (int count = 0; count < 2; ++count) {
      const int64_t i = g.between(0, x.rank() - 1);
      const int64_t most_cut = std::min<int64_t>((x.shape()[i] - 1) / 2, 2);
      low[i] = g.between(-most_cut, 3);
      high[i] = g.between(-most_cut, 3);
      interior[i] = g.one_in(4) ? g.between(1, 2) : 0;
    }
    const Item padding = g.like(x, {});
    g.add(merged(g.builder().pad(x.value, padding.value, low, high, interior), x, padding));
    return;
  }
  const int64_t dimension = g.between(0, x.rank() - 1);
  Values parts = {x.value};
  for (int64_t count = g.between(1, 3); count > 0; --count) {
    Ints shape = x.shape();
    if (g.one_in(2)) shape[dimension] = g.awkward_size(shape[dimension]);
    const Item part = g.like(x, shape);
    x.bound = std::max(x.bound, part.bound);
    parts.insert(parts.begin() + g.between(0, std::ssize(parts)), part.value);
  }
  g.add(x.with(g.builder().concatenate(parts, dimension)));
}

void add_dynamic_slice(Generator& g) {
  const Item x = g.any(1);
  const Ints sizes = window_in(g, x.shape());
  const DType dtype = g.index_dtype();
  Values start;
  for (int64_t i = 0; i < x.rank(); ++i) start.push_back(g.indices({}, x.shape()[i] - sizes[i], dtype));
  if (g.one_in(2)) {
    g.add(x.with(g.builder().dynamic_slice(x.value, start, sizes)));
    return;
  }
  const Item update = g.like(x, sizes);
  g.add(merged(g.builder().dynamic_update_slice(x.value, update.value, start), x, update));
}

void add_gather(Generator& g) {
  const Item x = g.any(1);
  const Indexing how = make_indexing(g, x.shape());
  g.add(x.with(g.builder().op(Op::Gather, {x.value, how.indices}, Type(x.dtype(), how.windows_shape),
                              {{"offset_dims", how.window_dimensions},
                               {"collapsed_slice_dims", how.collapsed},
                               {"operand_batching_dims", how.operand_batching},
                               {"start_indices_batching_dims", how.indices_batching},
                               {"start_index_map", how.index_map},
                               {"index_vector_dim", how.vector_dimension},
                               {"slice_sizes", how.sizes}})));
}

void add_scatter(Generator& g) {
  Builder& b = g.builder();
  Item x = g.precise(1);
  const Indexing how = make_indexing(g, x.shape());
  const Op op = g.choose<Op>({Op::Add, Op::Add, Op::Maximum, Op::Parameter});  // The last stands for overwriting.
  const double growth = op == Op::Add ? 1 + static_cast<double>(product(how.windows_shape)) : 1;
  if (op == Op::Add) x = g.tamed(g.summable(x, growth * kSmall));
  const Item updates = g.tamed(g.like(x, how.windows_shape));
  const Type scalar(x.dtype(), {});
  std::vector<Region> update = {b.region({scalar, scalar}, [&](Builder& inner, const Values& p) {
    return Values{op == Op::Parameter ? p[1] : inner.binary(op, p[0], p[1])};
  })};
  Node* node = b.node(Op::Scatter, {x.value, how.indices, updates.value}, {x.type()},
                      {{"update_window_dims", how.window_dimensions},
                       {"inserted_window_dims", how.collapsed},
                       {"input_batching_dims", how.operand_batching},
                       {"scatter_indices_batching_dims", how.indices_batching},
                       {"scatter_dims_to_operand_dims", how.index_map},
                       {"index_vector_dim", how.vector_dimension}},
                      std::move(update));
  g.add({node->result(), x.grade, std::max(x.bound, updates.bound) * growth});
}

}  // namespace canter::random
