// A program often works on every row and then picks a few, as a language model does with its last token, and a
// classifier with its first. The pick moves back past all that treats each row by itself and that nothing else reads.
#include <algorithm>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/legalize/pipeline.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

using Uses = std::unordered_map<Value, int, ValueHash>;

constexpr int64_t kLeastSaving = 4;  // Rows for each that is picked.
constexpr int64_t kNoAxis = -1;

// A run of rows along one axis.
struct Pick {
  int64_t axis;
  int64_t length;
  int64_t first = 0;
  Value index;  // If there is one, it stands for `first`, and is clamped.
};

// The one axis that `sizes` cuts, if it cuts it short enough.
std::optional<int64_t> cut_axis(const Ints& shape, const Ints& sizes) {
  const int64_t axis = std::ranges::mismatch(shape, sizes).in1 - shape.begin();
  const bool is_cut = axis < std::ssize(shape) && sizes[axis] > 0 && sizes[axis] * kLeastSaving <= shape[axis];
  if (!is_cut || !std::equal(shape.begin() + axis + 1, shape.end(), sizes.begin() + axis + 1)) return std::nullopt;
  return axis;
}

std::optional<Pick> as_pick(const Node& node) {
  if (node.op != Op::Slice && node.op != Op::DynamicSlice && node.op != Op::Gather) return std::nullopt;
  const Ints& sizes = node.op == Op::Gather ? node.attributes.ints("slice_sizes") : node.type().shape;
  const std::optional<int64_t> axis = cut_axis(node.operands[0].shape(), sizes);
  if (!axis) return std::nullopt;
  Pick pick{*axis, sizes[*axis]};
  if (node.op == Op::Slice) {
    if (product(node.attributes.ints("strides")) != 1) return std::nullopt;
    pick.first = node.attributes.ints("start_indices")[*axis];
  } else if (node.op == Op::DynamicSlice) {
    pick.index = node.operands[1 + *axis];
  } else {
    if (node.operands[1].type().size() != 1 || node.attributes.ints("start_index_map") != Ints{*axis})
      return std::nullopt;
    pick.index = node.operands[1];
  }
  return pick;
}

// The axis of a reshape's operand that is the same as this one of its result.
int64_t axis_before_reshape(const Node& node, int64_t axis) {
  const Ints& from = node.operands[0].shape();
  const Ints& to = node.type().shape;
  const int64_t leading = product(Ints(to.begin(), to.begin() + axis));
  for (int64_t i = 0, before = 1; i < std::ssize(from); before *= from[i++]) {
    if (before == leading && from[i] == to[axis]) return i;
  }
  return kNoAxis;
}

// For each operand, the axis whose rows make the node's rows along `axis`, or kNoAxis if every row needs all of it.
// Nothing if the node mixes rows. Batched products are left whole, since they may be a part of attention.
std::optional<Ints> operand_axes(const Node& node, int64_t axis) {
  if (node.types.size() != 1) return std::nullopt;
  if (info(node.op).kind == OpKind::Elementwise) return Ints(node.operands.size(), axis);
  switch (node.op) {
    case Op::Transpose: return Ints{node.attributes.ints("permutation")[axis]};
    case Op::Reshape: {
      const int64_t before = axis_before_reshape(node, axis);
      return before == kNoAxis ? std::nullopt : std::optional(Ints{before});
    }
    case Op::BroadcastInDim: {
      const int64_t before = position(node.attributes.ints("broadcast_dimensions"), axis);
      const Ints& shape = node.operands[0].shape();
      return Ints{before < std::ssize(shape) && shape[before] > 1 ? before : kNoAxis};
    }
    case Op::Reduce:
      return Ints{other_dimensions(node.operands[0].type().rank(), node.attributes.ints("dimensions"))[axis], kNoAxis};
    case Op::DotGeneral: {
      const Ints rows =
          other_dimensions(node.operands[0].type().rank(), node.attributes.ints("lhs_contracting_dimensions"));
      if (!node.attributes.ints("lhs_batching_dimensions").empty() || axis >= std::ssize(rows)) return std::nullopt;
      return Ints{rows[axis], kNoAxis};
    }
    default: return std::nullopt;
  }
}

class Narrower {
 public:
  Narrower(Builder& builder, const Uses& uses, const Pick& pick) : builder_(builder), uses_(uses), pick_(pick) {}

  // Finds the nodes of which only the picked rows are read, and returns whether a product is among them.
  bool trace(Value picked) {
    bool has_product = false;
    for (std::vector<std::pair<Value, int64_t>> wanted = {{picked, pick_.axis}}; !wanted.empty();) {
      const auto [value, axis] = wanted.back();
      wanted.pop_back();
      Readers& readers = readers_.try_emplace(value, Readers{axis}).first->second;
      const auto all = uses_.find(value);
      if (readers.axis != axis || all == uses_.end() || ++readers.count != all->second) continue;
      const std::optional<Ints> axes = operand_axes(*value.node, axis);
      if (!axes) continue;
      order_.push_back(value);
      has_product |= value.node->op == Op::DotGeneral;
      for (size_t i = 0; i < axes->size(); ++i) {
        if ((*axes)[i] != kNoAxis) wanted.emplace_back(value.node->operands[i], (*axes)[i]);
      }
    }
    return has_product;
  }

  Value build() {
    for (auto value = order_.rbegin(); value != order_.rend(); ++value) {
      const Node& node = *value->node;
      const int64_t axis = readers_.at(*value).axis;
      const Ints axes = *operand_axes(node, axis);
      Values operands = node.operands;
      for (size_t i = 0; i < axes.size(); ++i) operands[i] = rows_of(operands[i], axes[i]);
      std::vector<Region> regions;
      for (const Region& region : node.regions) regions.push_back(copy_region(builder_, region));
      Node* narrow = builder_.node(node.op, operands, {narrowed(*value, axis)}, node.attributes, std::move(regions));
      narrow->location = node.location;
      narrow_[*value] = narrow->result();
    }
    return narrow_.at(order_[0]);
  }

 private:
  struct Readers {
    int64_t axis;
    int count = 0;  // Of those that want only the picked rows along that axis.
  };

  Type narrowed(Value value, int64_t axis) const {
    Type type = value.type();
    type.shape[axis] = pick_.length;
    return type;
  }

  Value rows_of(Value value, int64_t axis) {
    if (axis == kNoAxis) return value;
    if (const auto found = narrow_.find(value); found != narrow_.end()) return found->second;
    if (!pick_.index) return builder_.slice_along(value, axis, pick_.first, pick_.first + pick_.length);
    Values start(value.shape().size(), builder_.splat({pick_.index.dtype(), {}}, 0));
    start[axis] = builder_.reshape(pick_.index, {});
    return builder_.dynamic_slice(value, start, narrowed(value, axis).shape);
  }

  Builder& builder_;
  const Uses& uses_;
  const Pick& pick_;
  std::unordered_map<Value, Readers, ValueHash> readers_;
  Values order_;  // Each comes after all of its readers.
  std::unordered_map<Value, Value, ValueHash> narrow_;
};

}  // namespace

void narrow_to_picks(Module& module) {
  const Uses uses = count_uses(module.functions[0].body);
  const int nodes_before = module.node_count();
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    const std::optional<Pick> pick = as_pick(node);
    if (!pick) return std::nullopt;
    Narrower narrower(builder, uses, *pick);
    if (!narrower.trace(node.operands[0])) return std::nullopt;
    return Values{builder.reshape(narrower.build(), node.type().shape)};
  });
  if (module.node_count() != nodes_before) simplify(module);
}

}  // namespace canter
