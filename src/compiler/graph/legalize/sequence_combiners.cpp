// The back ends apply a region to elements only if it is a formula. Any other runs in explicit loops.
#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/ir/limits.h"
#include "compiler/graph/legalize/expr.h"
#include "compiler/graph/legalize/passes.h"

namespace canter {
namespace {

using expr::Expr;

bool is_control_flow(const Node* node) {
  return node->op == Op::While || node->op == Op::Case || node->op == Op::CustomCall;
}

// Runs every branch and selects among their results.
std::optional<Values> run_all_branches(Builder& builder, Node& node) {
  if (node.op != Op::Case || has_side_effects(node)) return std::nullopt;
  for (const Region& branch : node.regions) {
    if (std::ranges::any_of(branch.nodes, is_control_flow)) return std::nullopt;
  }
  Values results = builder.inline_region(node.regions.back(), {});
  for (size_t branch = 0; branch + 1 < node.regions.size(); ++branch) {
    const Value index = node.operands[0];
    const Value chosen = builder.compare("EQ", index, builder.splat(index.type(), static_cast<double>(branch)));
    const Values own = builder.inline_region(node.regions[branch], {});
    for (size_t i = 0; i < own.size(); ++i) {
      results[i] = builder.select(builder.broadcast(chosen, own[i].shape(), {}), own[i], results[i]);
    }
  }
  return results;
}

bool has_control_flow(const Region& region) { return std::ranges::any_of(region.nodes, is_control_flow); }

Value flattened(Builder& builder, Value x) { return builder.reshape(x, {x.type().size()}); }

// Each element's row-major position.
Value positions(Builder& builder, const Ints& shape) {
  return builder.reshape(builder.iota(Type(DType::I64, {product(shape)}), 0), shape);
}

Value element(Builder& builder, Value x, const Values& index) {
  return builder.reshape(builder.dynamic_slice(x, index, Ints(index.size(), 1)), {});
}

Value with_element(Builder& builder, Value list, Value index, Value scalar) {
  return builder.dynamic_update_slice(list, builder.reshape(scalar, {1}), {index});
}

// Folds each row of the matrices from the left, and gives the results the shape `shape`.
Values fold_rows(Builder& builder, const Values& matrices, const Values& inits, const Region& region,
                 const Ints& shape) {
  const Ints sizes = matrices[0].shape();
  Values outputs;
  for (Value init : inits) outputs.push_back(builder.broadcast(init, {sizes[0]}, {}));
  outputs = builder.for_loop(sizes[0], outputs, [&](Builder& outer, Value row, const Values& current) {
    Values next = outer.for_loop(sizes[1], inits, [&](Builder& inner, Value column, Values arguments) {
      for (Value matrix : matrices) arguments.push_back(element(inner, matrix, {row, column}));
      return inner.inline_region(region, arguments);
    });
    for (size_t i = 0; i < next.size(); ++i) next[i] = with_element(outer, current[i], row, next[i]);
    return next;
  });
  for (Value& output : outputs) output = builder.reshape(output, shape);
  return outputs;
}

// A matrix with a row for each of the node's windows over `x`, of which there are `counts`.
Value window_rows(Builder& builder, const Node& node, Value x, Value padding, const Ints& counts) {
  const Attributes& attributes = node.attributes;
  const int64_t rank = x.type().rank();
  const auto factors = [&](const char* name) {
    return node.op == Op::ReduceWindow ? attributes.ints(name) : Ints(rank, 1);
  };
  Ints low;
  Ints high;
  for (size_t i = 0; i < attributes.ints("padding").size(); ++i)
    (i % 2 == 0 ? low : high).push_back(attributes.ints("padding")[i]);
  x = builder.pad(x, padding, low, high, shifted(factors("base_dilations"), -1));

  const Type places(DType::I64, concatenated(counts, attributes.ints("window_dimensions")));
  check_size(places);
  const auto steps = [&](int64_t dimension, int64_t step) {
    return Expr(builder, builder.iota(places, dimension)) * static_cast<double>(step);
  };
  Expr place(builder, builder.splat(places, 0));
  for (int64_t i = 0; i < rank; ++i) {
    place = place * static_cast<double>(x.shape()[i]) + steps(i, attributes.ints("window_strides")[i]) +
            steps(rank + i, factors("window_dilations")[i]);
  }
  const Ints shape = {product(counts), places.size() / product(counts)};
  return builder.op(Op::Gather, {flattened(builder, x), builder.reshape(place.value(), shape)},
                    x.type().with_shape(shape),
                    {{"offset_dims", Ints()},
                     {"collapsed_slice_dims", Ints{0}},
                     {"operand_batching_dims", Ints()},
                     {"start_indices_batching_dims", Ints()},
                     {"start_index_map", Ints{0}},
                     {"index_vector_dim", int64_t{2}},
                     {"slice_sizes", Ints{1}}});
}

// Combines each update, in order, into the output element at its position. A position of -1 drops it.
Values update_in_order(Builder& builder, Values outputs, Value targets, Values updates, const Region& region) {
  const Ints shape = outputs[0].shape();
  targets = flattened(builder, targets);
  for (Value& output : outputs) output = flattened(builder, output);
  for (Value& update : updates) update = flattened(builder, update);
  outputs = builder.for_loop(targets.type().size(), outputs, [&](Builder& body, Value step, const Values& current) {
    const Value target = element(body, targets, {step});
    Values old;
    for (Value output : current) old.push_back(element(body, output, {target}));
    Values arguments = old;
    for (Value update : updates) arguments.push_back(element(body, update, {step}));
    const Region combine =
        body.region({}, [&](Builder& branch, const Values&) { return branch.inline_region(region, arguments); });
    const Value dropped = (Expr(body, target) < 0).to(DType::I32).value();
    Values next = body.node(Op::Case, {dropped}, types_of(old), {}, {combine, {{}, {}, old}})->results();
    for (size_t i = 0; i < next.size(); ++i) next[i] = with_element(body, current[i], target, next[i]);
    return next;
  });
  for (Value& output : outputs) output = builder.reshape(output, shape);
  return outputs;
}

Values reduce_in_loops(Builder& builder, const Node& node) {
  const auto middle = node.operands.begin() + std::ssize(node.types);
  const Values inits(middle, node.operands.end());
  const Type& result = node.type();
  Values matrices(node.operands.begin(), middle);
  for (size_t i = 0; i < matrices.size(); ++i) {
    Value& x = matrices[i];
    if (node.op == Op::ReduceWindow) {
      x = window_rows(builder, node, x, inits[i], result.shape);
    } else {
      const Ints& reduced = node.attributes.ints("dimensions");
      x = builder.transpose(x, concatenated(other_dimensions(x.type().rank(), reduced), reduced));
      x = builder.reshape(x, {result.size(), x.type().size() / result.size()});
    }
  }
  return fold_rows(builder, matrices, inits, node.regions[0], result.shape);
}

// The gather that mirrors the scatter finds each update's position, in a border of -1 that is wider than any window.
Values scatter_in_a_loop(Builder& builder, const Node& node) {
  const Attributes& attributes = node.attributes;
  const int64_t count = std::ssize(node.types);
  const Ints& shape = node.type().shape;
  const Ints& update_shape = node.operands.back().shape();
  const Ints& batching = attributes.ints("input_batching_dims");
  const Ints kept =
      other_dimensions(std::ssize(shape), concatenated(attributes.ints("inserted_window_dims"), batching));
  Ints window(shape.size(), 1);
  int64_t margin = 1;
  for (size_t i = 0; i < kept.size(); ++i) {
    window[kept[i]] = update_shape[attributes.ints("update_window_dims")[i]];
    margin = std::max(margin, window[kept[i]]);
  }
  Ints border(shape.size(), 0);
  for (int64_t dimension : attributes.ints("scatter_dims_to_operand_dims")) border[dimension] = margin;
  const Value table = builder.pad(positions(builder, shape), builder.splat(Type(DType::I64, {}), -1), border, border);
  Expr indices(builder, node.operands[count]);
  if (bit_width(indices.dtype()) == 64) indices = min(indices, static_cast<double>(kMaxElements));
  const Value targets = builder.op(Op::Gather, {table, (indices.to(DType::I64) + static_cast<double>(margin)).value()},
                                   Type(DType::I64, update_shape),
                                   {{"offset_dims", attributes.ints("update_window_dims")},
                                    {"collapsed_slice_dims", attributes.ints("inserted_window_dims")},
                                    {"operand_batching_dims", batching},
                                    {"start_indices_batching_dims", attributes.ints("scatter_indices_batching_dims")},
                                    {"start_index_map", attributes.ints("scatter_dims_to_operand_dims")},
                                    {"index_vector_dim", attributes.integer("index_vector_dim")},
                                    {"slice_sizes", window}});
  return update_in_order(builder, {node.operands.begin(), node.operands.begin() + count}, targets,
                         {node.operands.end() - count, node.operands.end()}, node.regions[0]);
}

Values select_and_scatter_in_loops(Builder& builder, const Node& node) {
  const Value x = node.operands[0];
  const Ints& counts = node.operands[1].shape();
  const Values nothing = {builder.splat(x.type().with_shape({}), 0), builder.splat(Type(DType::I64, {}), -1)};
  const Values windows = {window_rows(builder, node, x, nothing[0], counts),
                          window_rows(builder, node, positions(builder, x.shape()), nothing[1], counts)};
  const Region choose = builder.region(
      types_of({nothing[0], nothing[1], nothing[0], nothing[1]}), [&](Builder& body, const Values& pairs) {
        const Expr prefers_first(body, body.inline_region(node.regions[0], {pairs[0], pairs[2]})[0]);
        const Value first = ((Expr(body, pairs[3]) < 0) | ((Expr(body, pairs[1]) >= 0) & prefers_first)).value();
        return Values{body.select(first, pairs[0], pairs[2]), body.select(first, pairs[1], pairs[3])};
      });
  return update_in_order(builder, {builder.broadcast(node.operands[2], x.shape(), {})},
                         fold_rows(builder, windows, nothing, choose, counts)[1], {node.operands[1]}, node.regions[1]);
}

}  // namespace

void sequence_combiners(Module& module) {
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.regions.empty() || is_control_flow(&node)) return std::nullopt;
    for (Region& region : node.regions) {
      if (has_control_flow(region)) rewrite(module, region, run_all_branches);
    }
    // It takes one operand, so it cannot take a complex one as two.
    const bool is_complex_selection = node.op == Op::SelectAndScatter && is_complex(node.type().dtype);
    if (!is_complex_selection && std::ranges::none_of(node.regions, has_control_flow)) return std::nullopt;
    const Value walked =
        node.op == Op::Scatter ? node.operands.back() : node.operands[node.op == Op::SelectAndScatter ? 1 : 0];
    if (node.type().size() == 0 || walked.type().size() == 0) return std::nullopt;  // Its regions never run.
    if (node.op == Op::Scatter) return scatter_in_a_loop(builder, node);
    return node.op == Op::SelectAndScatter ? select_and_scatter_in_loops(builder, node)
                                           : reduce_in_loops(builder, node);
  });
}

}  // namespace canter
