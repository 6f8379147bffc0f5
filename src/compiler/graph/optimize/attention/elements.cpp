#include "compiler/graph/optimize/attention/elements.h"

#include <algorithm>
#include <ranges>

#include "compiler/kernel/index.h"

namespace canter::attention {
namespace {

using kernel::Expr;
using kernel::Exprs;

bool fits_f32(DType dtype) { return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16; }

// Takes one step back, if the node only moves elements or converts them.
bool step_back(Path& path, bool may_round) {
  const Node& node = path.end.node();
  if (is_rearrangement(node)) {
    path.rearrangements.push_back(&node);
  } else {
    const DType dtype = node.type().dtype;
    const bool converts = node.op == Op::Convert && fits_f32(node.operands[0].dtype()) && fits_f32(dtype);
    if (!converts || (dtype != DType::F32 && !may_round)) return false;
  }
  path.end = path.end.operand(0);
  return true;
}

}  // namespace

Element Element::operand(size_t number) const {
  const Value source = node().operands[number];
  if (!is_reindexing(node())) return {source, indices};
  if (source.type().rank() == 0) return {source, {}};
  kernel::Pool& pool = indices[0].pool();
  if (node().op == Op::Reshape)
    return {source, kernel::unflatten(kernel::flatten(pool, indices, value.shape()), source.shape())};

  Exprs inner(source.shape().size(), pool.index(0));
  if (node().op == Op::Transpose) {
    const Ints& permutation = node().attributes.ints("permutation");
    for (size_t i = 0; i < inner.size(); ++i) inner[permutation[i]] = indices[i];
  } else {
    const Ints& dimensions = node().attributes.ints("broadcast_dimensions");
    for (size_t i = 0; i < inner.size(); ++i) {
      if (source.shape()[i] != 1) inner[i] = indices[dimensions[i]];
    }
  }
  return {source, inner};
}

bool Element::uses(const Exprs& vars) const {
  return std::ranges::any_of(
      indices, [&](Expr index) { return std::ranges::any_of(vars, [&](Expr var) { return index.uses(var); }); });
}

Element any_element(kernel::Pool& pool, Value value) {
  Element element = {value, {}};
  for (int64_t size : value.shape()) element.indices.push_back(loop_var(pool, size));
  return element;
}

bool is_reindexing(const Node& node) {
  if (node.op == Op::Reshape) return node.type().rank() > 0;  // A scalar has no index to start from.
  return node.op == Op::Transpose || node.op == Op::BroadcastInDim;
}

bool is_rearrangement(const Node& node) {
  return is_reindexing(node) && node.type().size() == node.operands[0].type().size();
}

void Path::skip_copies() {
  while (step_back(*this, false)) {
  }
}

void Path::skip_roundings() {
  do {
    if (end.value.dtype() != DType::F32 && narrowest != DType::BF16) narrowest = end.value.dtype();
  } while (step_back(*this, true));
}

Value Path::rearranged(Builder& builder) const {
  Value x = builder.convert(end.value, DType::F32);
  for (const Node* view : std::views::reverse(rearrangements))
    x = builder.op(view->op, {x}, {DType::F32, view->type().shape}, view->attributes);
  return x;
}

}  // namespace canter::attention
