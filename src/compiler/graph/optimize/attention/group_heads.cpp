// group_repeated_batches(). With grouped-query attention, programs repeat each head of the keys for the query heads
// that share it. Multiplying those queries together reads the keys once.
#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/attention/elements.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"
#include "compiler/kernel/index.h"
#include "compiler/kernel/traverse.h"

namespace canter {
namespace {

using attention::Element;
using kernel::Expr;

// The element that views and conversions make this one from.
Element source_of(Element element) {
  while (true) {
    const Node& node = element.node();
    if (node.op != Op::Slice && node.op != Op::Convert && !attention::is_reindexing(node)) return element;
    element = element.operand(0);
    for (size_t i = 0; node.op == Op::Slice && i < element.indices.size(); ++i) {
      element.indices[i] =
          element.indices[i] * node.attributes.ints("strides")[i] + node.attributes.ints("start_indices")[i];
    }
  }
}

// How many neighbours along a dimension are copies of one another.
int64_t repeats_along(Value x, int64_t dimension) {
  kernel::Pool pool;
  Element element = attention::any_element(pool, x);
  const Expr var = element.indices[dimension];
  if (!var.is(kernel::Kind::Var)) return 1;
  const Element source = source_of(element);
  if (!source.uses({var})) return var.extent();
  for (const Expr node : kernel::post_order(source.indices)) {
    if (!node.is(kernel::Kind::FloorDiv) || node[0] != var || var.extent() % node->imm != 0) continue;
    const Expr copy = pool.fresh_var(node->imm);
    element.indices[dimension] = pool.fresh_var(var.extent() / node->imm) * node->imm + copy;
    return source_of(element).uses({copy}) ? 1 : node->imm;
  }
  return 1;
}

// The first of each group of copies. They are dropped before any conversion, which might otherwise be stored in full.
Value without_repeats(Builder& builder, Value x, int64_t dimension, int64_t repeats) {
  const Node& node = *x.node;
  const auto source = [&](int64_t its_dimension) {
    return without_repeats(builder, node.operands[0], its_dimension, repeats);
  };
  if (node.op == Op::Convert) return builder.convert(source(dimension), x.dtype());
  if (node.op == Op::Transpose) {
    const Ints& permutation = node.attributes.ints("permutation");
    return builder.transpose(source(permutation[dimension]), permutation);
  }
  if (node.op == Op::Slice && x.shape()[dimension] == node.operands[0].shape()[dimension]) {
    Ints limits = node.attributes.ints("limit_indices");
    limits[dimension] /= repeats;
    return builder.slice(source(dimension), node.attributes.ints("start_indices"), limits,
                         node.attributes.ints("strides"));
  }
  Ints shape = x.shape();
  shape[dimension] /= repeats;
  const Value groups = cut(builder, x, dimension, repeats, builder.splat({x.dtype(), {}}, 0));
  return builder.reshape(builder.slice_along(groups, dimension + 1, 0, 1), shape);
}

std::string attribute_name(size_t side, const char* role) {
  return fmt::format("{}_{}_dimensions", side == 0 ? "lhs" : "rhs", role);
}

// Batch dimension `number` is cut in two, and its inner half becomes a free dimension of the other operand.
Value grouped_dot(Builder& builder, const Node& dot, size_t repeated, int64_t number, int64_t repeats) {
  const size_t other = 1 - repeated;
  Attributes attributes = dot.attributes;
  Values operands = dot.operands;
  const int64_t cut_dimension = attributes.ints(attribute_name(other, "batching"))[number];
  operands[repeated] = without_repeats(builder, operands[repeated],
                                       attributes.ints(attribute_name(repeated, "batching"))[number], repeats);
  operands[other] =
      cut(builder, operands[other], cut_dimension, repeats, builder.splat({operands[other].dtype(), {}}, 0));
  Ints taken;
  for (const char* role : {"batching", "contracting"}) {
    Ints dimensions = attributes.ints(attribute_name(other, role));
    for (int64_t& dimension : dimensions) dimension += dimension > cut_dimension ? 1 : 0;
    taken = concatenated(taken, dimensions);
    attributes.set(attribute_name(other, role), dimensions);
  }

  const Ints free = other_dimensions(operands[other].type().rank(), taken);
  const int64_t rank = dot.type().rank() + 1;
  const int64_t first_free =
      other == 0 ? std::ssize(attributes.ints("lhs_batching_dimensions")) : rank - std::ssize(free);
  const int64_t group = first_free + position(free, cut_dimension + 1);
  Ints shape = dot.type().shape;
  shape[number] /= repeats;
  shape.insert(shape.begin() + group, repeats);
  Ints order = other_dimensions(rank, {group});
  order.insert(order.begin() + number + 1, group);
  const Value result = builder.op(Op::DotGeneral, operands, dot.type().with_shape(shape), attributes);
  return builder.reshape(builder.transpose(result, order), dot.type().shape);
}

}  // namespace

void group_repeated_batches(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::DotGeneral) return std::nullopt;
    for (const size_t side : {0, 1}) {
      const Ints& batch = node.attributes.ints(attribute_name(side, "batching"));
      for (int64_t number = std::ssize(batch) - 1; number >= 0; --number) {
        const int64_t repeats = repeats_along(node.operands[side], batch[number]);
        if (repeats > 1) return Values{grouped_dot(builder, node, side, number, repeats)};
      }
    }
    return std::nullopt;
  });
}

}  // namespace canter
