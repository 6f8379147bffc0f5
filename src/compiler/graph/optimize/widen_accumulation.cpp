#include <unordered_map>

#include "compiler/graph/optimize/combiners.h"
#include "compiler/graph/optimize/dot_instructions.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

// A scatter's operand is converted there and back only if it has at most this many elements for each update's.
constexpr int64_t kMostElementsPerUpdate = 16;

// Integer sums wrap alike in any width that is at least the result's.
DType contraction_type(DType operands, DType result) {
  if (is_float(result) || is_float(operands))
    return operands == DType::F64 || result == DType::F64 ? DType::F64 : DType::F32;
  return result == DType::Bool || bit_width(result) >= 32 ? result : DType::I32;
}

// An algorithm of one product in f16 or bf16 rounds wider operands to that. Any other is at least as exact in f32.
void round_as_algorithm_says(Builder& builder, Node& dot) {
  const Attribute* given = dot.attributes.find("algorithm");
  const Attributes* algorithm = given != nullptr ? given->as<Attributes>() : nullptr;
  if (algorithm == nullptr || algorithm->integer("num_primitive_operations") != 1) return;
  const std::optional<DType> half = find_dtype(algorithm->text("lhs_precision_type"));
  if (!half || bit_width(*half) != 16 || half != find_dtype(algorithm->text("rhs_precision_type"))) return;
  for (Value& operand : dot.operands) {
    if (operand.dtype() == DType::F32) operand = builder.convert(builder.convert(operand, *half), DType::F32);
  }
}

// The formula with f32 for `narrow`, unless it depends on that type's bits.
std::optional<Region> widened_formula(Builder& builder, const Region& formula, DType narrow) {
  for (const Node* node : formula.nodes) {
    if (node->op == Op::BitcastConvert || node->op == Op::Convert) return std::nullopt;
  }
  const Type wide(DType::F32, {});
  return builder.region({wide, wide}, [&](Builder& inner, const Values& parameters) {
    std::unordered_map<const Node*, Value> twins;
    for (size_t i = 0; i < parameters.size(); ++i) twins[formula.parameters[i].node] = parameters[i];
    const auto twin_of = [&](Value x) {
      if (twins.contains(x.node)) return twins.at(x.node);
      if (const Literal* literal = constant_of(x)) x = inner.constant(*literal);
      return x.dtype() == narrow ? inner.convert(x, wide.dtype) : x;
    };
    for (const Node* node : formula.nodes) {
      if (node->op == Op::Constant) continue;
      Values operands;
      for (Value operand : node->operands) operands.push_back(twin_of(operand));
      twins[node] = inner.op(node->op, operands, node->type().dtype == narrow ? wide : node->type(), node->attributes);
    }
    return Values{twin_of(formula.results[0])};
  });
}

// Whether a scatter may add many updates to one element, at no less cost than converting its operand.
bool is_worth_widening(const Node& scatter) {
  const Value operand = scatter.operands[0];
  const bool is_cheap = constant_of(operand) != nullptr ||
                        operand.type().size() <= kMostElementsPerUpdate * scatter.operands[2].type().size();
  return combiner_op(scatter.regions[0]) == Op::Add && may_pile_up(scatter) && is_cheap;
}

std::optional<Region> widened_combiner(Builder& builder, const Node& node) {
  const DType dtype = node.type().dtype;
  if (node.types.size() != 1 || !is_narrow_float(dtype) || (node.op == Op::Scatter && !is_worth_widening(node)))
    return std::nullopt;
  if (const Op op = combiner_op(node.regions[0]); op != Op::Parameter) return builder.combiner(op, DType::F32);
  if (node.op != Op::Scan || !is_associative_formula(node)) return std::nullopt;
  return widened_formula(builder, node.regions[0], dtype);
}

}  // namespace

void widen_accumulation(Module& module, const Target& target) {
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    const bool contracts = node.op == Op::DotGeneral || node.op == Op::Convolution;
    const bool scatters = node.op == Op::Scatter;
    const bool combines = scatters || node.op == Op::Reduce || node.op == Op::ReduceWindow || node.op == Op::Scan;
    if (!contracts && !combines) return std::nullopt;
    if (node.op == Op::DotGeneral) round_as_algorithm_says(builder, node);
    if (std::optional<Values> narrow = contracts ? with_dot_instruction(builder, node, target) : std::nullopt)
      return narrow;
    const DType dtype = node.type().dtype;
    const DType wide = contracts ? contraction_type(node.operands[0].dtype(), dtype) : DType::F32;
    std::vector<Region> regions;
    if (combines) {
      std::optional<Region> combiner = widened_combiner(builder, node);
      if (!combiner) return std::nullopt;
      regions.push_back(std::move(*combiner));
    }
    for (Value& operand : node.operands) {
      const bool is_indices = scatters && &operand == &node.operands[1];
      if (!is_indices) operand = builder.convert(operand, wide);
    }
    if (wide == dtype) return std::nullopt;
    Node* sums =
        builder.node(node.op, node.operands, {Type(wide, node.type().shape)}, node.attributes, std::move(regions));
    return Values{builder.convert(sums->result(), dtype)};
  });
}

}  // namespace canter
