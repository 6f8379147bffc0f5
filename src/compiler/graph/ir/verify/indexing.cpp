// Gather and scatter, which mirror each other.
#include "compiler/graph/ir/verify/rules.h"

namespace canter::rules {
namespace {

// What each of the two calls its dimension numbers.
struct Names {
  const char* window;     // The dimensions of the result or the update that run along a window.
  const char* collapsed;  // The operand's dimensions that a window leaves out.
  const char* operand_batching;
  const char* index_batching;
  const char* index_map;
};

struct Layout {
  Ints batch_sizes;        // The sizes of the indices, without the index vector.
  Ints window_dimensions;  // The operand's dimensions that a window keeps.
  Ints window_places;
  int64_t rank;  // Of the result or the update.
};

Layout check_dimension_numbers(const Node& node, const Type& operand, const Type& indices, const Names& names) {
  require(node, is_integer(indices.dtype) && !indices.quantization, "the indices must be integers, found {}", indices);
  const int64_t vector = dimension(node, "index_vector_dim", indices.rank() + 1);
  const Ints& collapsed = dimensions(node, names.collapsed, operand.rank());
  const Ints& batching = dimensions(node, names.operand_batching, operand.rank());
  const Ints& index_batching = dimensions(node, names.index_batching, indices.rank());
  const Ints& index_map = dimensions(node, names.index_map, operand.rank());
  for (int64_t batch : batching) {
    require(node, !contains(collapsed, batch) && !contains(index_map, batch), "{} {} must not be in {} or {}",
            names.operand_batching, batching, names.collapsed, names.index_map);
  }
  require(node, !contains(index_batching, vector), "{} must not hold the index_vector_dim, found {}",
          names.index_batching, index_batching);
  require(node, compatible(pick(operand.shape, batching), pick(indices.shape, index_batching)),
          "dimensions {} of {} must match dimensions {} of {}", batching, operand, index_batching, indices);
  const int64_t length = vector < indices.rank() ? indices.shape[vector] : 1;
  require(node, compatible(length, std::ssize(index_map)), "{} must have {} entries, found {}", names.index_map, length,
          index_map);

  Layout layout;
  layout.batch_sizes = pick(indices.shape, other_dimensions(indices.rank(), {vector}));
  layout.window_dimensions = other_dimensions(operand.rank(), concatenated(collapsed, batching));
  layout.rank = std::ssize(layout.batch_sizes) + std::ssize(layout.window_dimensions);
  sized(node, names.window, std::ssize(layout.window_dimensions));
  layout.window_places = dimensions(node, names.window, layout.rank);
  for (const char* name : {names.window, names.collapsed, names.operand_batching}) {
    require(node, std::ranges::is_sorted(node.attributes.ints(name)), "{} must be sorted, found {}", name,
            node.attributes.ints(name));
  }
  return layout;
}

Ints windowed_shape(const Layout& layout, const Ints& window_sizes) {
  Ints shape = layout.batch_sizes;
  for (size_t i = 0; i < window_sizes.size(); ++i)
    shape.insert(shape.begin() + layout.window_places[i], window_sizes[i]);
  return shape;
}

}  // namespace

Types gather(const Node& node) {
  const Type& operand = node.operands[0].type();
  const Layout layout = check_dimension_numbers(node, operand, node.operands[1].type(),
                                                {"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                                                 "start_indices_batching_dims", "start_index_map"});
  if (node.op == Op::DynamicGather) require_size_list(node, node.operands[2], operand.rank());
  const Ints sizes =
      node.op == Op::Gather ? sized(node, "slice_sizes", operand.rank(), 0) : Ints(operand.rank(), kDynamic);
  for (int64_t i = 0; i < operand.rank(); ++i) {
    require(node, operand.shape[i] == kDynamic || sizes[i] <= operand.shape[i], "slice_sizes {} do not fit {}", sizes,
            operand);
    require(node, sizes[i] <= 1 || contains(layout.window_dimensions, i),
            "dimension {} is collapsed or batched, so its slice size must be at most 1, found {}", i, sizes[i]);
  }
  return {operand.with_shape(windowed_shape(layout, pick(sizes, layout.window_dimensions)))};
}

Types scatter(const Node& node) {
  const int64_t count = std::ssize(node.operands) / 2;
  require(node, node.operands.size() % 2 == 1 && count > 0,
          "it needs inputs, indices and an update for each input, found {}", node.operands);
  const Values inputs(node.operands.begin(), node.operands.begin() + count);
  const Values updates(node.operands.end() - count, node.operands.end());
  const Type operand = inputs[0].type().with_shape(common_shape(node, inputs));
  const Ints update_shape = common_shape(node, updates);
  const Layout layout = check_dimension_numbers(node, operand, node.operands[count].type(),
                                                {"update_window_dims", "inserted_window_dims", "input_batching_dims",
                                                 "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"});
  require(node, std::ssize(update_shape) == layout.rank, "the updates must have rank {}, found {}", layout.rank,
          updates[0]);
  const Ints window = pick(update_shape, layout.window_places);
  const Ints room = pick(operand.shape, layout.window_dimensions);
  require(node, within(window, room), "the update's window {} must fit in the input's {}", window, room);
  require(node, compatible(update_shape, windowed_shape(layout, window)), "the updates must have shape {}, found {}",
          windowed_shape(layout, window), updates[0]);
  Types results = combiner(node, node.regions[0], inputs);
  for (int64_t i = 0; i < count; ++i) {
    require(node, promotable(updates[i].type(), results[i]), "the update {} does not fit the region's {}", updates[i],
            results[i]);
    results[i].shape = operand.shape;
  }
  return results;
}

}  // namespace canter::rules
