// Adding a sparse array costs the whole array, where applying its updates to the other operand costs only them.
#include <algorithm>

#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/combiners.h"
#include "compiler/graph/optimize/passes.h"
#include "compiler/graph/optimize/sparse.h"

namespace canter {
namespace {

// A Pad is only a choice inside the kernel of the sum, so this many of them are left there.
constexpr size_t kFusedPads = 4;

class InPlaceAdder {
 public:
  explicit InPlaceAdder(const Region& body) : uses_(count_uses(body)) {
    walk(body, [&](const Node& node) {
      if (node.op != Op::While) return;
      for (Value carry : node.regions[1].parameters) carries_[carry] = carry;
    });
  }

  std::optional<Values> visit(Builder& builder, Node& node) {
    order_.emplace(&node, order_.size());
    sparse_.visit(builder, node);
    if (node.op == Op::Scatter && combiner_op(node.regions[0]) == Op::Add)
      follow_carry(node.operands[0], node.result());
    if ((node.op != Op::Add && node.op != Op::Subtract) || node.type().dtype == DType::Bool) return std::nullopt;

    Value target = node.operands[0];
    Value term = node.operands[1];
    if (node.op == Op::Add && update_count(target) < update_count(term)) std::swap(target, term);
    Value sum = add_sparse(builder, node, target, term);
    if (!sum && node.op == Op::Add) sum = add_inside(builder.module(), target, term);
    if (!sum && node.op == Op::Add) sum = add_inside(builder.module(), term, target);
    if (!sum) return std::nullopt;
    sparse_.rename(node.result(), sum);
    uses_[sum] = uses_[node.result()];
    return Values{sum};
  }

 private:
  size_t update_count(Value x) const { return sparse_.find(x) == nullptr ? SIZE_MAX : sparse_.find(x)->size(); }

  void follow_carry(Value target, Value sum) {
    if (carries_.contains(target) && uses_[target] == 1) carries_[sum] = carries_[target];
  }

  Value add_sparse(Builder& builder, Node& node, Value target, Value term) {
    const Updates* updates = sparse_.find(term);
    if (updates == nullptr || updates->empty()) return {};
    const auto is_pad = [](const Update& update) { return update.place->op == Op::Pad; };
    const size_t pads = fused_pads_[target] + updates->size();
    const bool is_in_memory = carries_.contains(target) || target.node->op == Op::DynamicUpdateSlice;
    if (std::ranges::all_of(*updates, is_pad) && pads <= kFusedPads && !is_in_memory) {
      fused_pads_[node.result()] = pads;
      return {};
    }
    const Value sum = add_updates(builder, target, node.op == Op::Add ? *updates : negated(builder, *updates));
    follow_carry(target, sum);
    return sum;
  }

  // Where `term` is the result of a Case or a While that could as well add to `target` itself.
  Value add_inside(Module& module, Value target, Value term) {
    Node& node = *term.node;
    if ((node.op != Op::Case && node.op != Op::While) || uses_[term] != 1 || !comes_before(target, node)) return {};
    if (node.op == Op::While) {
      if (!only_accumulates(node, term.index)) return {};
      node.operands[term.index] = target;
    } else {
      const auto is_sparse = [&](const Region& branch) { return sparse_.find(branch.results[term.index]) != nullptr; };
      if (!std::ranges::all_of(node.regions, is_sparse)) return {};
      for (Region& branch : node.regions) {
        Builder inner(module, branch, node.location);
        branch.results[term.index] = add_updates(inner, target, *sparse_.find(branch.results[term.index]));
      }
    }
    follow_carry(target, term);
    return term;
  }

  bool comes_before(Value x, const Node& node) const {
    return x.node->op == Op::Parameter || (order_.contains(x.node) && order_.at(x.node) < order_.at(&node));
  }

  // Whether a carry starts from zeros, and is read only to add updates to it.
  bool only_accumulates(const Node& loop, int index) {
    const Region& body = loop.regions[1];
    const Value next = body.results[index];
    return update_count(loop.operands[index]) == 0 && uses_[loop.regions[0].parameters[index]] == 0 &&
           carries_.contains(next) && carries_[next] == body.parameters[index] && uses_[next] == 1;
  }

  SparseValues sparse_;
  std::unordered_map<Value, int, ValueHash> uses_;
  std::unordered_map<const Node*, size_t> order_;
  std::unordered_map<Value, Value, ValueHash> carries_;  // The loop's parameter that a value is, plus updates.
  std::unordered_map<Value, size_t, ValueHash> fused_pads_;
};

}  // namespace

void add_in_place(Module& module) {
  InPlaceAdder adder(module.functions[0].body);
  rewrite(module, [&](Builder& builder, Node& node) { return adder.visit(builder, node); });
}

}  // namespace canter
