// put_channels_last(). Fusion makes any transpose free, so what matters is the order in which values are stored. Each
// convolution gives its result with the channels last, and the ops that follow are rebuilt on that form for as long as
// they do not care. The original value remains, as a view, for those that do.
#include <unordered_map>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/ir/lengths.h"
#include "compiler/graph/legalize/pipeline.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/frozen.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

constexpr int64_t kLargestSmallGroup = 8;  // A larger one is a GEMM.
constexpr int64_t kFewPixels = 256;        // With these, packing the weights on every run is much of the work.
constexpr int64_t kFewestChannels = 8;     // That are worth a vector.

// The permutation that moves `axis` to the end.
Ints axis_last(int64_t rank, int64_t axis) { return concatenated(other_dimensions(rank, {axis}), {axis}); }

Ints inverse(const Ints& permutation) {
  Ints places;
  for (const int64_t dimension : sequence(std::ssize(permutation))) places.push_back(position(permutation, dimension));
  return places;
}

int64_t output_channels(const Node& node) {
  return node.type().shape[node.attributes.integer("output_feature_dimension")];
}

// The gradient of a window is a convolution too, whose result is smaller than its own window.
bool wants_channels_last(const Node& node) {
  if (node.op != Op::Convolution || node.attributes.integer("batch_group_count") > 1) return false;
  const int64_t pixels = product(pick(node.type().shape, node.attributes.ints("output_spatial_dimensions")));
  const int64_t taps = product(pick(node.operands[1].shape(), node.attributes.ints("kernel_spatial_dimensions")));
  const bool is_last = node.attributes.integer("output_feature_dimension") == node.type().rank() - 1;
  return output_channels(node) >= kFewestChannels && (4 * pixels >= taps || (is_last && pixels > 1));
}

bool input_has_channels_last(const Node& convolution) {
  const Node& input = *convolution.operands[0].node;
  const int64_t axis = convolution.attributes.integer("input_feature_dimension");
  return (input.op == Op::Transpose ? input.attributes.ints("permutation")[axis] : axis) ==
         convolution.type().rank() - 1;
}

class ChannelMover {
 public:
  explicit ChannelMover(const Module& module) : frozen_(module) {}

  std::optional<Values> operator()(Builder& builder, const Node& node) {
    if (node.types.size() != 1 || node.attributes.find(kLengths) != nullptr) return std::nullopt;
    std::optional<Moved> moved;
    if (wants_channels_last(node)) {
      moved = convolve(builder, node);
    } else if (const auto guide = std::ranges::find_if(node.operands, [&](Value x) { return moved_.contains(x); });
               guide != node.operands.end()) {
      moved = follow(builder, node, moved_.at(*guide));
    }
    if (!moved) return std::nullopt;
    const Value view = builder.transpose(moved->value, inverse(axis_last(node.type().rank(), moved->axis)));
    moved_[view] = *moved;
    return Values{view};
  }

 private:
  // A value with its channels, which were along `axis`, moved to the end.
  struct Moved {
    Value value;
    int64_t axis;
  };

  Value with_last(Builder& builder, Value x, int64_t axis) const {
    const auto found = moved_.find(x);
    if (found != moved_.end() && found->second.axis == axis) return found->second.value;
    return builder.transpose(x, axis_last(x.type().rank(), axis));
  }

  // Renumbers the dimensions of one side of a convolution, whose features go last.
  static int64_t move_features(Attributes& attributes, const std::string& side, int64_t rank) {
    const int64_t axis = attributes.integer(side + "_feature_dimension");
    const Ints places = inverse(axis_last(rank, axis));
    attributes.set(side + "_feature_dimension", places[axis]);
    attributes.set(side + "_batch_dimension", places[attributes.integer(side + "_batch_dimension")]);
    attributes.set(side + "_spatial_dimensions", pick(places, attributes.ints(side + "_spatial_dimensions")));
    return axis;
  }

  // Each tap's weights are then a vector along the channels.
  static Value depthwise_weights(Builder& builder, Value weights, Attributes& attributes) {
    const Ints channels = {attributes.integer("kernel_input_feature_dimension"),
                           attributes.integer("kernel_output_feature_dimension")};
    const Ints order = concatenated(other_dimensions(weights.type().rank(), channels), channels);
    const Ints places = inverse(order);
    for (const char* name : {"kernel_output_feature_dimension", "kernel_input_feature_dimension"})
      attributes.set(name, places[attributes.integer(name)]);
    attributes.set("kernel_spatial_dimensions", pick(places, attributes.ints("kernel_spatial_dimensions")));
    return materialize(builder, builder.transpose(weights, order));
  }

  Moved convolve(Builder& builder, const Node& node) const {
    const int64_t rank = node.type().rank();
    Attributes attributes = node.attributes;
    const Value input = with_last(builder, node.operands[0], move_features(attributes, "input", rank));
    const int64_t axis = move_features(attributes, "output", rank);
    Value weights = node.operands[1];
    const int64_t groups = attributes.integer("feature_group_count");
    if (groups > 1 && std::max(output_channels(node), input.shape().back()) <= kLargestSmallGroup * groups) {
      weights = depthwise_weights(builder, weights, attributes);
      attributes.set(kStagesInput, true);
    } else if (!frozen_.contains(weights) && !has_narrow_operands(node) &&
               node.type().size() <= kFewPixels * output_channels(node)) {
      attributes.set(kWalksWeights, true);
    }
    const Type type = {node.type().dtype, pick(node.type().shape, axis_last(rank, axis))};
    return {builder.op(Op::Convolution, {input, weights}, type, attributes), axis};
  }

  // The axis of the reshape's result that is its operand's `axis`, if any is.
  static std::optional<int64_t> axis_after_reshape(const Node& node, int64_t axis) {
    const Ints& from = node.operands[0].shape();
    const Ints& to = node.type().shape;
    const int64_t before = product(pick(from, sequence(axis)));
    for (int64_t i = 0; i < std::ssize(to); ++i) {
      if (to[i] == from[axis] && product(pick(to, sequence(i))) == before) return i;
    }
    return std::nullopt;
  }

  // The attributes of the same op on transposed operands, if it is an op that treats its dimensions alike.
  static std::optional<Attributes> transposed_attributes(const Node& node, const Ints& order) {
    Attributes attributes = node.attributes;
    const auto reorder = [&](std::initializer_list<const char*> names) {
      for (const char* name : names) attributes.set(name, pick(attributes.ints(name), order));
    };
    if (node.op == Op::Pad) {
      reorder({"edge_padding_low", "edge_padding_high", "interior_padding"});
    } else if (node.op == Op::Slice) {
      reorder({"start_indices", "limit_indices", "strides"});
    } else if (node.op == Op::Concatenate) {
      attributes.set("dimension", position(order, attributes.integer("dimension")));
    } else if (node.op == Op::ReduceWindow && combiner_op(node.regions[0]) != Op::Parameter) {
      reorder({"window_dimensions", "window_strides", "base_dilations", "window_dilations"});
      Ints edges;
      for (const int64_t dimension : order) edges.insert(edges.end(), {2 * dimension, 2 * dimension + 1});
      attributes.set("padding", pick(attributes.ints("padding"), edges));
    } else if (info(node.op).kind != OpKind::Elementwise || node.operands[0].shape() != node.type().shape) {
      return std::nullopt;
    }
    return attributes;
  }

  std::optional<Moved> follow(Builder& builder, const Node& node, const Moved& guide) const {
    const int64_t rank = node.type().rank();
    if (node.op == Op::Transpose) {
      const Ints& permutation = node.attributes.ints("permutation");
      const int64_t axis = position(permutation, guide.axis);
      if (pick(permutation, axis_last(rank, axis)) != axis_last(rank, guide.axis)) return std::nullopt;
      return Moved{guide.value, axis};
    }
    if (node.op == Op::Reshape) {
      const std::optional<int64_t> axis = axis_after_reshape(node, guide.axis);
      if (!axis) return std::nullopt;
      return Moved{builder.reshape(guide.value, pick(node.type().shape, axis_last(rank, *axis))), *axis};
    }
    if (rank != guide.value.type().rank()) return std::nullopt;
    const Ints order = axis_last(rank, guide.axis);
    const std::optional<Attributes> attributes = transposed_attributes(node, order);
    if (!attributes) return std::nullopt;
    Values operands;
    for (const Value x : node.operands) operands.push_back(x.shape().empty() ? x : with_last(builder, x, guide.axis));
    const Type type = {node.type().dtype, pick(node.type().shape, order)};
    return Moved{builder.node(node.op, operands, {type}, *attributes, node.regions)->result(), guide.axis};
  }

  FrozenValues frozen_;
  std::unordered_map<Value, Moved, ValueHash> moved_;
};

}  // namespace

void put_channels_last(Module& module) {
  // A convolution by itself would only have its operand and its result transposed.
  int count = 0;
  bool are_last = true;
  walk(module.functions[0].body, [&](const Node& node) {
    if (!wants_channels_last(node)) return;
    ++count;
    are_last &= input_has_channels_last(node);
  });
  if (count == 0 || (count == 1 && !are_last)) return;
  ChannelMover mover(module);
  rewrite(module, std::ref(mover));
  simplify(module);
}

}  // namespace canter
