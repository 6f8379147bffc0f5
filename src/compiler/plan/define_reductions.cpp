// Reductions, windows and contractions.
#include <algorithm>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/kernel/attention.h"
#include "compiler/kernel/index.h"
#include "compiler/plan/define.h"
#include "compiler/plan/elementwise.h"

namespace canter::plan {
namespace {

using kernel::Expr;
using kernel::Exprs;
using kernel::Kind;

// The values to combine at one point of the reduced space.
using Terms = std::function<Exprs(const Exprs& point)>;

Ints sorted(Ints values) {
  std::ranges::sort(values);
  return values;
}

// The order in which a convolution walks its kernel's dimensions: as the input's lie in memory, or its own.
Ints convolution_walk(const Node& node) {
  Ints input = node.attributes.ints("input_spatial_dimensions");
  Ints weights = node.attributes.ints("kernel_spatial_dimensions");
  input.push_back(node.attributes.integer("input_feature_dimension"));
  weights.push_back(node.attributes.integer("kernel_input_feature_dimension"));
  if (node.attributes.flag(kWalksWeights)) return sorted(weights);
  Ints walk;
  for (int64_t dimension : sorted(input)) walk.push_back(weights[std::ranges::find(input, dimension) - input.begin()]);
  return walk;
}

Ints reduced_shape(const Node& node) {
  const Attributes& attributes = node.attributes;
  switch (node.op) {
    case Op::Reduce: return pick(node.operands[0].shape(), sorted(attributes.ints("dimensions")));
    case Op::ReduceWindow: return attributes.ints("window_dimensions");
    case Op::Scores:
    case Op::Attention:
    case Op::DotGeneral: return pick(node.operands[0].shape(), attributes.ints("lhs_contracting_dimensions"));
    case Op::Convolution: return pick(node.operands[1].shape(), convolution_walk(node));
    default: return {};
  }
}

// A point that runs over `shape`, and its variables.
std::pair<Exprs, Exprs> new_point(Context& context, const Ints& shape) {
  Exprs point;
  Exprs vars;
  for (int64_t size : shape) {
    point.push_back(size == 1 ? context.pool().index(0) : context.new_var(size));
    if (size != 1) vars.push_back(point.back());
  }
  return {point, vars};
}

// Combines the terms by `op`, or by the node's region if that is Kind::Const. `inits` may be empty for an `op`.
Exprs combine(Context& context, const Node& node, Kind op, Exprs inits, const Terms& terms) {
  kernel::Pool& pool = context.pool();
  const Ints shape = reduced_shape(node);
  auto step = [&](Exprs accumulators, const Exprs& values) -> Exprs {
    if (op != Kind::Const) return {accumulators.empty() ? values[0] : binary(op, accumulators[0], values[0])};
    accumulators.insert(accumulators.end(), values.begin(), values.end());
    return apply_region(context, node.regions[0], accumulators);
  };
  if (product(shape) <= kUnrolledReduction) {
    const bool neutral = op != Kind::Const && !inits.empty() && inits[0] == identity_of(op, pool, inits[0]->type);
    if (neutral) inits.clear();
    for (int64_t i = 0; i < product(shape); ++i) inits = step(inits, terms(kernel::unflatten(pool.index(i), shape)));
    return inits;
  }

  const auto [point, vars] = new_point(context, shape);
  const Exprs values = terms(point);
  if (inits.empty()) inits = {values[0].like(0)};
  Exprs combined;
  if (op == Kind::Const) {
    const int count = static_cast<int>(values.size());
    Exprs accumulators;
    Exprs incoming;
    for (int i = 0; i < count; ++i) {
      accumulators.push_back(pool.placeholder(vars[0], i, inits[i]->type));
      incoming.push_back(pool.placeholder(vars[0], count + i, inits[i]->type));
    }
    combined = step(accumulators, incoming);
  }
  const Expr reduction = reduce(op, vars, inits, values, combined);
  Exprs results;
  for (size_t i = 0; i < inits.size(); ++i) results.push_back(result(reduction, static_cast<int>(i), inits[i]->type));
  return results;
}

// `indices` with `point` at `dimensions`; the former fill the other places in order, from `next` on.
Exprs interleave(size_t rank, const Ints& dimensions, const Exprs& point, const Exprs& indices, size_t& next) {
  Exprs merged(rank);
  for (size_t i = 0; i < dimensions.size(); ++i) merged[dimensions[i]] = point[i];
  for (Expr& index : merged) {
    if (!index) index = indices[next++];
  }
  return merged;
}

// The place in the operand of a window's element, and whether it is no padding or hole.
std::pair<Exprs, Expr> window_place(Context& context, const Node& node, const Exprs& indices, const Exprs& point) {
  const Ints& strides = node.attributes.ints("window_strides");
  const Ints& base_dilations = node.attributes.ints("base_dilations");
  const Ints& window_dilations = node.attributes.ints("window_dilations");
  const Ints& padding = node.attributes.ints("padding");
  Expr inside = context.pool().boolean(true);
  Exprs inner;
  for (size_t i = 0; i < indices.size(); ++i) {
    const Expr place = indices[i] * strides[i] + point[i] * window_dilations[i] - padding[2 * i];
    const bool padded = padding[2 * i] > 0 || padding[2 * i + 1] > 0;
    inner.push_back(undilate(place, base_dilations[i], node.operands[0].shape()[i], padded, inside));
  }
  return {inner, inside};
}

Exprs define_reduce(Context& context, const Node& node, const Exprs& indices) {
  const size_t count = node.types.size();
  auto promoted = [&](size_t operand, const Exprs& place) {
    const Value value = node.operands[operand];
    return convert(context.element(value, place), value.dtype(), node.types[operand % count].dtype);
  };
  Exprs inits;
  for (size_t i = 0; i < count; ++i) inits.push_back(promoted(count + i, {}));
  const Kind op = combiner_kind(combiner_op(node.regions[0]), node.type().dtype);
  return combine(context, node, op, inits, [&](const Exprs& point) {
    Exprs inner;
    Expr inside = context.pool().boolean(true);
    if (node.op == Op::Reduce) {
      size_t next = 0;
      inner =
          interleave(node.operands[0].shape().size(), sorted(node.attributes.ints("dimensions")), point, indices, next);
    } else {
      std::tie(inner, inside) = window_place(context, node, indices, point);
    }
    Exprs values;
    for (size_t i = 0; i < count; ++i) values.push_back(select(inside, promoted(i, inner), inits[i]));
    return values;
  });
}

std::pair<Exprs, Exprs> dot_places(const Node& node, const Exprs& indices, const Exprs& point) {
  size_t next = node.attributes.ints("lhs_batching_dimensions").size();
  Exprs fixed(indices.begin(), indices.begin() + static_cast<std::ptrdiff_t>(next));
  fixed.insert(fixed.end(), point.begin(), point.end());
  auto place = [&](int side, const std::string& name) {
    Ints dimensions = node.attributes.ints(name + "_batching_dimensions");
    const Ints& contracting = node.attributes.ints(name + "_contracting_dimensions");
    dimensions.insert(dimensions.end(), contracting.begin(), contracting.end());
    return interleave(node.operands[side].shape().size(), dimensions, fixed, indices, next);
  };
  const Exprs lhs = place(0, "lhs");
  return {lhs, node.operands.size() > 1 ? place(1, "rhs") : Exprs()};
}

// The optimiser has turned padding and input dilation into a Pad.
std::pair<Exprs, Exprs> convolution_places(const Node& node, const Exprs& indices, const Exprs& point) {
  const Attributes& attributes = node.attributes;
  const Ints& weights_shape = node.operands[1].shape();
  const Expr feature = indices[attributes.integer("output_feature_dimension")];
  size_t next = 0;
  Exprs weights = interleave(indices.size(), convolution_walk(node), point, {feature}, next);
  auto group = [&](const char* count) {
    const int64_t features = weights_shape[attributes.integer("kernel_output_feature_dimension")];
    return attributes.integer(count) == 1 ? feature.like(0) : floor_div(feature, features / attributes.integer(count));
  };

  Exprs input(indices.size());
  const int64_t batch = attributes.integer("output_batch_dimension");
  const int64_t channel = attributes.integer("kernel_input_feature_dimension");
  input[attributes.integer("input_batch_dimension")] =
      group("batch_group_count") * node.type().shape[batch] + indices[batch];
  input[attributes.integer("input_feature_dimension")] =
      group("feature_group_count") * weights_shape[channel] + weights[channel];
  for (size_t i = 0; i + 2 < indices.size(); ++i) {
    const int64_t tap = attributes.ints("kernel_spatial_dimensions")[i];
    input[attributes.ints("input_spatial_dimensions")[i]] =
        indices[attributes.ints("output_spatial_dimensions")[i]] * attributes.ints("window_strides")[i] +
        weights[tap] * attributes.ints("rhs_dilation")[i];
    if (attributes.ints("window_reversal")[i] != 0) weights[tap] = -weights[tap] + (weights_shape[tap] - 1);
  }
  return {input, weights};
}

// The optimiser has given the result a type that the kernel IR computes in. The operands have that type too, or that of
// a dot instruction.
Exprs define_contraction(Context& context, const Node& node, const Exprs& indices) {
  const DType dtype = node.type().dtype;
  return combine(context, node, combiner_kind(Op::Add, dtype), {}, [&](const Exprs& point) -> Exprs {
    const auto [lhs, rhs] =
        node.op == Op::Convolution ? convolution_places(node, indices, point) : dot_places(node, indices, point);
    const Expr a = context.element(node.operands[0], lhs);
    const Expr b = context.element(node.operands[1], rhs);
    if (!has_narrow_operands(node)) return {binary(combiner_kind(Op::Multiply, dtype), a, b)};
    const int unsigned_operands = (is_unsigned(node.operands[0].dtype()) ? kernel::kUnsignedFirst : 0) |
                                  (is_unsigned(node.operands[1].dtype()) ? kernel::kUnsignedSecond : 0);
    return {make(Kind::WideMul, scalar_of(dtype), {a, b}, unsigned_operands)};
  });
}

Exprs define_attention(Context& context, const Node& node, const Exprs& indices) {
  const auto [point, keys] = new_point(context, reduced_shape(node));
  const auto [in_scores, in_values] = dot_places(node, indices, point);
  const Expr score = context.element(node.operands[0], in_scores);
  const Expr value =
      node.operands.size() > 1 ? cast(context.element(node.operands[1], in_values), kernel::Scalar::F32) : Expr();
  const kernel::Scalar weight_type = scalar_of(static_cast<DType>(node.attributes.integer("weight_type")));
  const Exprs totals = reduce_attention(keys, score, value, node.attributes.flag("softmax"), weight_type);
  return apply_region(context, node.regions[0], totals);
}

}  // namespace

int64_t reduced_points(const Node& node) { return product(reduced_shape(node)); }

bool is_gemm(const Node& node) {
  if (is_part_of_attention(node.op)) return true;
  const double products = static_cast<double>(node.type().size()) * static_cast<double>(reduced_points(node));
  if (node.op == Op::DotGeneral) {
    const int64_t larger = std::max(node.operands[0].type().size(), node.operands[1].type().size());
    return products > static_cast<double>(kernel::kUnrolledPoints * larger);
  }
  const int64_t features = node.type().shape[node.attributes.integer("output_feature_dimension")];
  const int64_t groups = node.attributes.integer("feature_group_count") * node.attributes.integer("batch_group_count");
  return std::min(features / groups, node.type().size() / features) > kernel::kUnrolledPoints;
}

Exprs define_reduction(Context& context, const Node& node, const Exprs& indices) {
  if (node.op == Op::Attention) return define_attention(context, node, indices);
  return is_contraction(node.op) ? define_contraction(context, node, indices) : define_reduce(context, node, indices);
}

}  // namespace canter::plan
