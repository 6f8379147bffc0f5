// Reads and updates at places that are known only at run time, and scans.
#include <algorithm>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/kernel/index.h"
#include "compiler/plan/define.h"
#include "compiler/plan/elementwise.h"

namespace canter::plan {
namespace {

using kernel::Axis;
using kernel::Expr;
using kernel::Exprs;
using kernel::Kind;

Expr read_index(Context& context, Value indices, const Exprs& place, int64_t lo, int64_t hi) {
  if (lo == hi) return context.pool().index(lo);
  return to_index(context.element(indices, place), is_signed(indices.dtype()), lo, hi);
}

// `indices` moved by the scalar operands from `first` on, which are clamped so that `window` fits in operand 0.
Exprs offset_by_operands(Context& context, const Node& node, size_t first, const Ints& window, Exprs indices) {
  for (size_t i = 0; i < indices.size(); ++i) {
    indices[i] =
        indices[i] + read_index(context, node.operands[first + i], {}, 0, node.operands[0].shape()[i] - window[i]);
  }
  return indices;
}

// The dimension numbers that gather and scatter share, under gather's names.
struct Indexing {
  Indexing(const Node& node, Value index_tensor, std::array<const char*, 5> names)
      : indices(index_tensor),
        offset_dims(node.attributes.ints(names[0])),
        collapsed_dims(node.attributes.ints(names[1])),
        operand_batching_dims(node.attributes.ints(names[2])),
        indices_batching_dims(node.attributes.ints(names[3])),
        start_index_map(node.attributes.ints(names[4])),
        vector_dim(node.attributes.integer("index_vector_dim")) {}

  bool has_window(int64_t operand_dim) const {
    return !contains(collapsed_dims, operand_dim) && !contains(operand_batching_dims, operand_dim);
  }

  // The place in the operand of the element at `point`. `start` reads the index at a place for a dimension.
  Exprs locate(kernel::Pool& pool, const Exprs& point, int64_t rank,
               const std::function<Expr(const Exprs&, int64_t)>& start) const {
    Exprs batch;
    for (size_t i = 0; i < point.size(); ++i) {
      if (!contains(offset_dims, static_cast<int64_t>(i))) batch.push_back(point[i]);
    }
    const bool has_vector = vector_dim < indices.type().rank();
    if (has_vector) batch.insert(batch.begin() + vector_dim, pool.index(0));

    Exprs place(rank, pool.index(0));
    for (int64_t i = 0, next = 0; i < rank; ++i) {
      if (has_window(i)) place[i] = point[offset_dims[next++]];
    }
    for (size_t i = 0; i < operand_batching_dims.size(); ++i) {
      place[operand_batching_dims[i]] = batch[indices_batching_dims[i]];
    }
    for (size_t i = 0; i < start_index_map.size(); ++i) {
      if (has_vector) batch[vector_dim] = pool.index(static_cast<int64_t>(i));
      place[start_index_map[i]] = place[start_index_map[i]] + start(batch, start_index_map[i]);
    }
    return place;
  }

  Value indices;
  Ints offset_dims, collapsed_dims, operand_batching_dims, indices_batching_dims, start_index_map;
  int64_t vector_dim;
};

Indexing scatter_indexing(const Node& node) {
  return {node,
          node.operands[node.types.size()],
          {"update_window_dims", "inserted_window_dims", "input_batching_dims", "scatter_indices_batching_dims",
           "scatter_dims_to_operand_dims"}};
}

// How each dimension of a scatter's updates may be run.
std::vector<Axis::Order> scatter_orders(const Node& node) {
  const Indexing indexing = scatter_indexing(node);
  const bool one_window = indexing.indices.type().size() == std::ssize(indexing.start_index_map);
  std::vector<Axis::Order> orders;
  int64_t operand_dim = 0;
  int64_t indices_dim = 0;
  for (int64_t i = 0; i < node.operands.back().type().rank(); ++i) {
    if (contains(indexing.offset_dims, i)) {
      while (!indexing.has_window(operand_dim)) ++operand_dim;
      const bool moves = contains(indexing.start_index_map, operand_dim++) && !one_window;
      orders.push_back(moves ? Axis::Order::Distinct : Axis::Order::Parallel);
    } else {
      if (indices_dim == indexing.vector_dim) ++indices_dim;
      const bool batches = contains(indexing.indices_batching_dims, indices_dim++);
      orders.push_back(batches ? Axis::Order::Parallel : Axis::Order::Serial);
    }
  }
  return orders;
}

// An index in [0, limit), or else some number outside of that.
Expr read_start(Context& context, Value indices, const Exprs& place, int64_t limit) {
  const Expr start = context.element(indices, place);
  // A negative index is a large one without its sign.
  const bool one_test = is_signed(indices.dtype()) && bit_width(indices.dtype()) >= 32 && limit <= INT32_MAX;
  const bool is_signed_index = is_signed(indices.dtype()) && !one_test;
  return to_index(start, is_signed_index, is_signed_index ? -1 : 0, limit);
}

// A window that is partly outside the operand is dropped whole.
void define_scatter(Context& context, const Node& node, RootDefinition& root) {
  kernel::Pool& pool = context.pool();
  const Indexing indexing = scatter_indexing(node);
  const Ints& shape = node.type().shape;
  Ints window(shape.size(), 1);
  for (size_t i = 0, next = 0; i < shape.size(); ++i) {
    if (indexing.has_window(static_cast<int64_t>(i)))
      window[i] = node.operands.back().shape()[indexing.offset_dims[next++]];
  }
  Expr guard = pool.boolean(true);
  const Exprs place = indexing.locate(pool, root.indices, node.type().rank(), [&](const Exprs& at, int64_t dimension) {
    const int64_t last = shape[dimension] - window[dimension];
    const Expr start = read_start(context, indexing.indices, at, last + 1);
    guard = guard & in_range(start, last + 1);
    return clamp_index(start, 0, last);
  });
  const Expr position = kernel::flatten(pool, place, shape);

  const size_t count = node.types.size();
  const Region& body = node.regions[0];
  Exprs arguments(2 * count);
  for (size_t i = 0; i < count; ++i) {
    const Value update = node.operands[count + 1 + i];
    const DType dtype = body.parameters[i].dtype();
    arguments[i] = convert(context.current(static_cast<int>(i), position), node.types[i].dtype, dtype);
    arguments[count + i] = convert(context.element(update, root.indices), update.dtype(), dtype);
  }
  const Exprs combined = apply_region(context, body, arguments);
  for (size_t i = 0; i < count; ++i) {
    root.stores.push_back(
        {static_cast<int>(i), position, convert(combined[i], body.results[i].dtype(), node.types[i].dtype), guard});
  }
}

void define_scan(Context& context, const Node& node, RootDefinition& root) {
  kernel::Pool& pool = context.pool();
  const Ints& shape = node.type().shape;
  const int64_t dimension = node.attributes.integer("dimension");
  auto place_of = [&](Expr step) {
    Exprs place = root.indices;
    place[dimension] = node.attributes.flag("reverse") ? -step + (shape[dimension] - 1) : step;
    return place;
  };
  const Expr step = root.indices[dimension];
  const size_t count = node.types.size();
  Exprs arguments(2 * count);  // The previous results, then the elements.
  for (size_t i = 0; i < count; ++i) {
    const Expr before = context.current(static_cast<int>(i), kernel::flatten(pool, place_of(step - 1), shape));
    arguments[i] = select(in_range(step, 1), context.element(node.operands[count + i], {}), before);
    arguments[count + i] = context.element(node.operands[i], place_of(step));
  }
  const Kind op = combiner_kind(combiner_op(node.regions[0]), node.type().dtype);
  const Exprs values = op == Kind::Const
                           ? apply_region(context, node.regions[0], arguments)
                           : Exprs{make(Kind::Scan, arguments[1]->type, arguments, static_cast<int64_t>(op))};
  const Expr position = kernel::flatten(pool, place_of(step), shape);
  for (size_t i = 0; i < count; ++i)
    root.stores.push_back({static_cast<int>(i), position, values[i], pool.boolean(true)});
}

}  // namespace

Expr define_indexed_read(Context& context, const Node& node, const Exprs& indices) {
  const Value operand = node.operands[0];
  if (node.op == Op::DynamicSlice) {
    return context.element(operand, offset_by_operands(context, node, 1, node.type().shape, indices));
  }
  const Indexing indexing(node, node.operands[1],
                          {"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                           "start_indices_batching_dims", "start_index_map"});
  const Ints& window = node.attributes.ints("slice_sizes");
  auto start = [&](const Exprs& at, int64_t dimension) {
    const int64_t last = operand.shape()[dimension] - std::max<int64_t>(window[dimension], 1);
    return read_index(context, indexing.indices, at, 0, last);
  };
  return context.element(operand, indexing.locate(context.pool(), indices, operand.type().rank(), start));
}

RootDefinition root_axes(kernel::Pool& pool, const Node& node) {
  Ints shape = node.type().shape;
  if (node.op == Op::DynamicUpdateSlice) shape = node.operands[1].shape();
  if (node.op == Op::Scatter) shape = node.operands.back().shape();
  std::vector<Axis::Order> orders(shape.size(), Axis::Order::Parallel);
  if (node.op == Op::Scatter) orders = scatter_orders(node);
  if (node.op == Op::Scan) orders[node.attributes.integer("dimension")] = Axis::Order::Serial;

  // A scatter's windows go inside the axes that choose them.
  const Ints windows = node.op == Op::Scatter ? node.attributes.ints("update_window_dims") : Ints();
  RootDefinition root;
  root.indices.assign(shape.size(), pool.index(0));
  for (const bool window : {false, true}) {
    for (size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] == 1 || contains(windows, static_cast<int64_t>(i)) != window) continue;
      root.indices[i] = pool.fresh_var(shape[i]);
      root.axes.push_back({root.indices[i], orders[i]});
    }
  }
  return root;
}

void define_update(Context& context, const Node& node, RootDefinition& root) {
  if (node.op == Op::Scatter) return define_scatter(context, node, root);
  if (node.op == Op::Scan) return define_scan(context, node, root);
  const Value update = node.operands[1];
  const Exprs place = offset_by_operands(context, node, 2, update.shape(), root.indices);
  root.stores.push_back({0, kernel::flatten(context.pool(), place, node.type().shape),
                         context.element(update, root.indices), context.pool().boolean(true)});
}

}  // namespace canter::plan
