#include "compiler/graph/optimize/sparse.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/combiners.h"

namespace canter {
namespace {

constexpr int64_t kElementsPerUpdate = 4;  // At least, in a sparse array.
constexpr int64_t kLeastElements = 256;    // A smaller array is added sooner than a kernel is started.
constexpr size_t kMostUpdates = 512;       // Bounds the copying of lists. A longer sum is still made in place.

std::optional<double> splat_value(Value x) {
  const Literal* literal = constant_of(x);
  if (literal == nullptr || x.type().size() == 0 || !literal->is_splat()) return std::nullopt;
  return literal->real(0);
}

bool is_zeros(Value x) { return splat_value(x) == 0.0; }

bool is_finite_splat(Value x) { return std::isfinite(splat_value(x).value_or(NAN)); }

// Whether the scatter's result is its operand plus its updates.
bool adds_updates(const Node& scatter) {
  const Region& combiner = scatter.regions[0];
  const bool sets_zeros = combiner.results[0] == combiner.parameters[1] && is_zeros(scatter.operands[0]);
  if (sets_zeros) return window_count(scatter) == 1 || scatter.attributes.flag("unique_indices");
  // Many narrow floats are summed in f32 first.
  return combiner_op(combiner) == Op::Add && !(is_narrow_float(scatter.type().dtype) && may_pile_up(scatter));
}

bool surrounds_with_zeros(const Node& pad) {
  const auto is_negative = [](int64_t amount) { return amount < 0; };
  return is_zeros(pad.operands[1]) && pad.operands[0].type().size() > 0 &&
         std::ranges::none_of(pad.attributes.ints("edge_padding_low"), is_negative) &&
         std::ranges::none_of(pad.attributes.ints("edge_padding_high"), is_negative) &&
         pad.attributes.ints("interior_padding") == Ints(pad.type().rank(), 0);
}

Updates each_changed(Updates updates, const std::function<Value(Value)>& change) {
  for (Update& update : updates) update.values = change(update.values);
  return updates;
}

Updates joined(Updates first, const Updates& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Value add_update(Builder& builder, Value target, const Update& update) {
  const Node& place = *update.place;
  if (place.op == Op::Scatter) {
    return builder
        .node(Op::Scatter, {target, place.operands[1], update.values}, place.types, place.attributes,
              {builder.combiner(Op::Add, target.dtype())})
        ->result();
  }
  Values start;
  if (place.op == Op::Pad) {
    for (int64_t low : place.attributes.ints("edge_padding_low"))
      start.push_back(builder.constant(Literal::splat_bits({DType::I64, {}}, low)));
  } else {
    start.assign(place.operands.begin() + 2, place.operands.end());
  }
  const Value old = builder.dynamic_slice(target, start, update.values.shape());
  return builder.dynamic_update_slice(target, builder.binary(Op::Add, old, update.values), start);
}

}  // namespace

const Updates* SparseValues::find(Value value) const {
  static const Updates kNone;
  if (is_zeros(value)) return &kNone;
  const auto found = known_.find(value);
  return found == known_.end() ? nullptr : &found->second;
}

void SparseValues::rename(Value original, Value value) {
  if (const Updates* updates = find(original)) known_.emplace(value, *updates);
}

std::optional<Updates> SparseValues::updates_of(Builder& builder, const Node& node) const {
  const Values& operands = node.operands;
  const Updates* first = find(operands[0]);
  const Updates* second = operands.size() > 1 ? find(operands[1]) : nullptr;
  switch (node.op) {
    case Op::Scatter:
      if (first != nullptr && adds_updates(node)) return joined(*first, {{&node, operands[2]}});
      break;
    case Op::DynamicUpdateSlice:
      if (is_zeros(operands[0])) return Updates{{&node, operands[1]}};
      break;
    case Op::Pad:
      if (surrounds_with_zeros(node)) return Updates{{&node, operands[0]}};
      break;
    case Op::Reshape:
    case Op::Barrier:
    case Op::BroadcastInDim:
      if (first != nullptr && only_reshapes(node)) return *first;
      break;
    case Op::Negate:
      if (first != nullptr) return negated(builder, *first);
      break;
    case Op::Add:
    case Op::Subtract:
      if (first != nullptr && second != nullptr)
        return joined(*first, node.op == Op::Add ? *second : negated(builder, *second));
      break;
    case Op::Multiply: {
      const Value factor = operands[first != nullptr ? 1 : 0];
      if ((first == nullptr && second == nullptr) || !is_finite_splat(factor)) break;
      return each_changed(first != nullptr ? *first : *second, [&](Value x) {
        return builder.binary(Op::Multiply, x, builder.constant(constant_of(factor)->with_type(x.type())));
      });
    }
    case Op::Select: {
      const Updates* third = find(operands[2]);
      const Value condition = second != nullptr && third != nullptr ? repeated_scalar(builder, operands[0]) : Value();
      if (!condition) break;
      const auto only_if = [&](Value holds, const Updates& updates) {
        return each_changed(updates, [&](Value x) {
          return builder.select(builder.broadcast(holds, x.shape(), {}), x, builder.splat(x.type(), 0));
        });
      };
      return joined(only_if(condition, *second), only_if(builder.unary(Op::Not, condition), *third));
    }
    default: break;
  }
  return std::nullopt;
}

void SparseValues::visit(Builder& builder, Node& node) {
  if (node.types.size() != 1 || node.operands.empty()) return;
  if (node.type().size() < kLeastElements || node.type().dtype == DType::Bool) return;
  std::optional<Updates> updates = updates_of(builder, node);
  if (!updates || updates->size() > kMostUpdates) return;
  int64_t elements = 0;
  for (const Update& update : *updates) elements += update.values.type().size();
  if (elements * kElementsPerUpdate <= node.type().size()) known_[node.result()] = std::move(*updates);
}

Updates negated(Builder& builder, Updates updates) {
  return each_changed(std::move(updates), [&](Value x) { return builder.unary(Op::Negate, x); });
}

Value add_updates(Builder& builder, Value target, const Updates& updates) {
  const Ints shape = target.shape();
  for (const Update& update : updates)
    target = add_update(builder, builder.reshape(target, update.place->type().shape), update);
  return builder.reshape(target, shape);
}

}  // namespace canter
