#include "compiler/graph/optimize/attention/softmax.h"

#include <cmath>

#include "compiler/graph/ir/dimensions.h"

namespace canter::attention {
namespace {

using kernel::Expr;

constexpr int kMostShifts = 2;          // log_softmax subtracts the maximum, and then a logarithm.
constexpr int kMostFormulaNodes = 256;  // Counting each use. The longest known spelling, by logsumexp, has about 40.

Element before_reindexing(Element element) {
  while (is_reindexing(element.node())) element = element.operand(0);
  return element;
}

const Literal* splat_of(Value value) {
  const Literal* literal = constant_of(value);
  return literal != nullptr && literal->is_splat() ? literal : nullptr;
}

// Whether the element is the same all along the row.
bool is_of_row(const Element& element, Expr key, int depth = 4) {
  const Element source = before_reindexing(element);
  if (splat_of(source.value) != nullptr || !source.uses({key})) return true;
  if (depth == 0 || info(source.node().op).kind != OpKind::Elementwise) return false;
  for (size_t i = 0; i < source.node().operands.size(); ++i) {
    if (!is_of_row(source.operand(i), key, depth - 1)) return false;
  }
  return true;
}

// The form alone, whatever the shifts and the factors are made from.
std::optional<Softmax> match_exponential(const Element& weights, Expr key, int shift_count) {
  Softmax softmax = {.key = key, .scores = {weights}};
  Path& path = softmax.scores;
  for (path.skip_roundings(); path.end.node().op != Op::Exponential; path.skip_roundings()) {
    const Op op = path.end.node().op;
    if (op != Op::Multiply && op != Op::Divide) return std::nullopt;
    const size_t factor = op == Op::Multiply && is_of_row(path.end.operand(0), key) ? 0 : 1;
    if (!is_of_row(path.end.operand(factor), key)) return std::nullopt;
    softmax.factors.push_back({op, path.end.operand(factor)});
    path.end = path.end.operand(1 - factor);
  }
  path.end = path.end.operand(0);
  for (int i = 0; i < shift_count; ++i) {
    path.skip_roundings();
    if (path.end.node().op != Op::Subtract || !is_of_row(path.end.operand(1), key)) return std::nullopt;
    softmax.shifts.insert(softmax.shifts.begin(), path.end.operand(1));
    path.end = path.end.operand(0);
  }
  path.skip_copies();
  return softmax;
}

// The term at `key` of a reduction's element, if it reduces along nothing but a dimension as long as that.
std::optional<Element> term_of(const Element& reduced, Expr key) {
  Element term = {reduced.node().operands[0], {}};
  const Ints& dimensions = reduced.node().attributes.ints("dimensions");
  if (product(pick(term.value.shape(), dimensions)) != key.extent()) return std::nullopt;
  auto kept = reduced.indices.begin();
  for (int64_t i = 0; i < term.value.type().rank(); ++i) {
    const int64_t size = term.value.shape()[i];
    if (contains(dimensions, i) && size != 1 && size != key.extent()) return std::nullopt;
    term.indices.push_back(contains(dimensions, i) ? (size == 1 ? key.like(0) : key) : *kept++);
  }
  return term;
}

// Writes the program's formulas for a row in terms of online softmax's totals. Each method returns null if the
// formula reads anything else.
class RowFormulas {
 public:
  RowFormulas(Builder& builder, const Softmax& softmax, const RowTotals& totals)
      : builder_(builder), scores_(softmax.scores.end), key_(softmax.key), totals_(totals) {}

  Value rescale(const Softmax& softmax, Value weighted) {
    // A shift that ignores the maximum may keep weights that online softmax would round to 0.
    const int earlier_reads = maximum_reads_;
    Value gap = totals_.maximum;
    for (const Element& element : softmax.shifts) {
      const Value shift = formula(element);
      if (!shift) return {};
      gap = builder_.binary(Op::Subtract, gap, builder_.convert(shift, DType::F32));
    }
    if (maximum_reads_ == earlier_reads) return {};
    Value scale = builder_.unary(Op::Exponential, gap);
    for (const auto& [op, element] : softmax.factors) {
      const Value factor = formula(element);
      if (!factor) return {};
      scale = builder_.binary(op, scale, builder_.convert(factor, DType::F32));
    }
    return builder_.binary(Op::Multiply, weighted, scale);
  }

  Value sum_of_weights(const Softmax& softmax) {
    // An infinite score makes the online sum NaN. The program's is infinite if it keeps its shift finite.
    const Type& type = totals_.sum.type();
    const Value overflows = builder_.compare("EQ", totals_.maximum, builder_.splat(type, HUGE_VAL));
    return rescale(softmax, builder_.select(overflows, builder_.splat(type, 1), totals_.sum));
  }

 private:
  Value formula(const Element& wanted) {
    if (++nodes_ > kMostFormulaNodes) return {};
    const Element element = before_reindexing(wanted);
    const Node& node = element.node();
    const Type type = element.value.type().with_shape(totals_.sum.shape());
    if (const Literal* literal = splat_of(element.value)) return builder_.constant(literal->with_type(type));
    if (node.op == Op::Reduce) return total(element);
    if (info(node.op).kind != OpKind::Elementwise) return {};
    Values operands;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (!operands.emplace_back(formula(element.operand(i)))) return {};
    }
    return builder_.op(node.op, operands, type, node.attributes);
  }

  Value total(const Element& reduced) {
    const Op op = plain_reduction(reduced.node());
    const std::optional<Element> term = term_of(reduced, key_);
    if (op == Op::Parameter || !term || reduced.uses({key_})) return {};
    if (op == Op::Add) {
      for (int shift_count = 1; shift_count <= kMostShifts; ++shift_count) {
        const std::optional<Softmax> summed = match_exponential(*term, key_, shift_count);
        if (summed && summed->scores.end == scores_) return sum_of_weights(*summed);
      }
      return {};
    }
    Path path = {*term};
    path.skip_copies();
    ++maximum_reads_;
    return path.end == scores_ ? totals_.maximum : Value();
  }

  Builder& builder_;
  const Element& scores_;
  Expr key_;
  RowTotals totals_;
  int nodes_ = 0;
  int maximum_reads_ = 0;
};

}  // namespace

std::optional<Softmax> match_softmax(Module& module, const Element& weights, Expr key) {
  Region trial;
  Builder builder(module, trial);
  const Value scalar = builder.parameter({DType::F32, {}});
  for (int shift_count = 1; shift_count <= kMostShifts; ++shift_count) {
    std::optional<Softmax> softmax = match_exponential(weights, key, shift_count);
    if (softmax && rescale(builder, *softmax, {scalar, scalar}, scalar)) return softmax;
  }
  return std::nullopt;
}

Value rescale(Builder& builder, const Softmax& softmax, const RowTotals& totals, Value weighted) {
  return RowFormulas(builder, softmax, totals).rescale(softmax, weighted);
}

Value sum_of_weights(Builder& builder, const Softmax& softmax, const RowTotals& totals) {
  return RowFormulas(builder, softmax, totals).sum_of_weights(softmax);
}

Op plain_reduction(const Node& node) {
  if (node.op != Op::Reduce || node.types.size() != 1 || node.type().dtype != DType::F32) return Op::Parameter;
  // Widening a reduction of halves has converted its first value too.
  const Value first = node.operands[1];
  const Literal* init = constant_of(first.node->op == Op::Convert ? first.node->operands[0] : first);
  if (init == nullptr || !is_float(init->type().dtype)) return Op::Parameter;
  const Op op = combiner_op(node.regions[0]);
  const bool is_identity = (op == Op::Add && init->real(0) == 0) || (op == Op::Maximum && init->real(0) == -HUGE_VAL);
  return is_identity ? op : Op::Parameter;
}

}  // namespace canter::attention
