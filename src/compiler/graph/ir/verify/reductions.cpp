// The ops that apply a region to elements.
#include "compiler/graph/ir/verify/rules.h"

namespace canter::rules {
namespace {

void check_init(const Node& node, Value init, const Type& scalar) {
  require(node, init.shape().empty() && promotable(init.type(), scalar),
          "the initial value {} does not fit the region's {}", init, scalar);
}

Types reduce(const Node& node) {
  const int64_t count = std::ssize(node.operands) / 2;
  require(node, node.operands.size() % 2 == 0, "it needs an initial value for each input, found {}", node.operands);
  const Values inputs(node.operands.begin(), node.operands.begin() + count);
  Ints shape = common_shape(node, inputs);
  const int64_t rank = std::ssize(shape);
  if (node.op == Op::Reduce) {
    shape = pick(shape, other_dimensions(rank, dimensions(node, "dimensions", rank)));
  } else {
    shape =
        window_counts(node, shape, {sized(node, "window_dimensions", rank, 1), "base_dilations", "window_dilations"});
  }
  Types results = combiner(node, node.regions[0], inputs);
  for (int64_t i = 0; i < count; ++i) {
    check_init(node, node.operands[count + i], results[i]);
    results[i].shape = shape;
  }
  return results;
}

Types select_and_scatter(const Node& node) {
  const Value operand = node.operands[0];
  const Value source = node.operands[1];
  comparator(node, node.regions[0], {operand});
  const Type scalar = combiner(node, node.regions[1], {source})[0];
  check_init(node, node.operands[2], scalar);
  const Type windows = operand.type().with_shape(
      window_counts(node, operand.shape(), {sized(node, "window_dimensions", operand.type().rank(), 1)}));
  require(node, compatible(source.type(), windows), "the source must be a {}, found {}", windows, source);
  return {scalar.with_shape(operand.shape())};
}

Types map(const Node& node) {
  const Ints shape = common_shape(node, node.operands);
  const Region& region = node.regions[0];
  require(node, node.attributes.ints("dimensions") == sequence(std::ssize(shape)), "dimensions must be {}, found {}",
          sequence(std::ssize(shape)), node.attributes.ints("dimensions"));
  Types scalars;
  for (Value input : node.operands) scalars.push_back(input.type().with_shape({}));
  require(node,
          compatible(types_of(region.parameters), scalars) && region.results.size() == 1 &&
              region.results[0].shape().empty(),
          "the region must turn {} into one scalar, found {} -> {}", scalars, region.parameters, region.results);
  return {region.results[0].type().with_shape(shape)};
}

Types sort(const Node& node) {
  const Ints shape = common_shape(node, node.operands);
  dimension(node, "dimension", std::ssize(shape));
  comparator(node, node.regions[0], node.operands);
  Types results = types_of(node.operands);
  for (Type& type : results) type.shape = shape;
  return results;
}

Types top_k(const Node& node) {
  Type values = node.operands[0].type();
  const int64_t k = node.attributes.integer("k");
  require(node, values.rank() > 0 && k >= 0 && (values.shape.back() == kDynamic || k <= values.shape.back()),
          "it cannot take {} elements from the last dimension of {}", k, values);
  values.shape.back() = k;
  return {values, Type(DType::I32, values.shape)};
}

Types scan(const Node& node) {
  const Region& region = node.regions[0];
  const int64_t carries = node.attributes.integer("carries");
  require(node, carries >= 0 && carries < std::ssize(node.operands) && carries <= std::ssize(region.results),
          "it needs an input, and the region must return its {} carries", carries);
  const int64_t inputs = std::ssize(node.operands) - carries;
  Types parameters = types_of(node.operands);
  int64_t length = kDynamic;
  for (int64_t i = 0; i < inputs; ++i) {
    Ints& shape = parameters[i].shape;
    const auto along = shape.begin() + dimension(node, "dimension", std::ssize(shape));
    require(node, compatible(length, *along), "the inputs must have the same length, found {}", node.operands);
    length = std::max(length, *along);
    shape.erase(along);
  }
  Types results = types_of(region.results);
  require(node,
          compatible(types_of(region.parameters), parameters) &&
              compatible(Types(results.end() - carries, results.end()),
                         Types(parameters.end() - carries, parameters.end())),
          "the region must take {} and return the carries last, found {} -> {}", parameters, region.parameters,
          results);
  for (int64_t i = 0; i < std::ssize(results) - carries; ++i) {
    Ints& shape = results[i].shape;
    shape.insert(shape.begin() + dimension(node, "dimension", std::ssize(shape) + 1), length);
  }
  return results;
}

}  // namespace

Types reduction(const Node& node) {
  switch (node.op) {
    case Op::SelectAndScatter: return select_and_scatter(node);
    case Op::Map: return map(node);
    case Op::Sort: return sort(node);
    case Op::TopK: return top_k(node);
    case Op::ChloScan: return scan(node);
    default: return reduce(node);
  }
}

}  // namespace canter::rules
