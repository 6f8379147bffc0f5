// The ops that make tensors or move their elements.
#include "compiler/graph/ir/limits.h"
#include "compiler/graph/ir/verify/rules.h"

namespace canter::rules {
namespace {

// The result has the operand's scales and zero points, along the dimension that `axis_after` gives.
void check_same_quantization(const Node& node, const std::function<int64_t(int64_t)>& axis_after) {
  const Type& from = node.operands[0].type();
  const Type& to = node.type();
  if (!from.quantization || !to.quantization) return;
  Quantization wanted = *from.quantization;
  if (wanted.axis >= 0) {
    const bool expands = from.shape[wanted.axis] == 1;
    wanted.axis = axis_after(wanted.axis);
    if (expands) {
      wanted.scales.resize(to.quantization->scales.size(), from.quantization->scales[0]);
      wanted.zero_points.resize(wanted.scales.size(), from.quantization->zero_points[0]);
    }
  }
  require(node, wanted == *to.quantization, "the quantisation must carry over from {} to {}", from, to);
}

Ints broadcast_shape(const Node& node) {
  const Type& x = node.operands[0].type();
  const Ints& shape = node.type().shape;
  sized(node, "broadcast_dimensions", x.rank());
  const Ints& placement = dimensions(node, "broadcast_dimensions", node.type().rank());
  for (int64_t i = 0; i < x.rank(); ++i) {
    require(node, x.shape[i] == 1 || compatible(x.shape[i], shape[placement[i]]),
            "dimension {} of {} must be 1 or the size of dimension {} of {}", i, x, placement[i], node.type());
  }
  check_same_quantization(node, [&](int64_t axis) { return placement[axis]; });
  return shape;
}

Ints reshape_shape(const Node& node) {
  const Type& x = node.operands[0].type();
  const Type& result = node.type();
  const bool known = x.is_static() && result.is_static();
  require(node, !known || x.size() == result.size(), "{} and {} must have as many elements", x, result);
  check_same_quantization(node, [&](int64_t axis) {
    const int64_t after = std::max<int64_t>(result.quantization->axis, 0);
    const bool in_place =
        !known || (after < result.rank() && x.shape[axis] == result.shape[after] &&
                   product(pick(x.shape, sequence(axis))) == product(pick(result.shape, sequence(after))));
    return in_place ? after : result.rank();
  });
  return result.shape;
}

Ints slice_shape(const Node& node) {
  const Type& x = node.operands[0].type();
  const Ints& start = sized(node, "start_indices", x.rank(), 0);
  const Ints& limit = sized(node, "limit_indices", x.rank(), 0);
  const Ints& strides = sized(node, "strides", x.rank(), 1);
  Ints shape;
  for (int64_t i = 0; i < x.rank(); ++i) {
    require(node, start[i] <= limit[i] && (x.shape[i] == kDynamic || limit[i] <= x.shape[i]),
            "the range {}:{} does not fit dimension {} of {}", start[i], limit[i], i, x);
    shape.push_back((limit[i] - start[i] + strides[i] - 1) / strides[i]);
  }
  return shape;
}

Ints concatenate_shape(const Node& node) {
  const Type& first = node.operands[0].type();
  const int64_t along = dimension(node, "dimension", first.rank());
  Ints shape(first.rank(), kDynamic);
  int64_t total = 0;
  for (Value part : node.operands) {
    shape[along] = kDynamic;
    require(node, same_element(part.type(), first) && compatible(part.shape(), shape),
            "the inputs may differ only in dimension {}, found {} and {}", along, first, part);
    shape = merged(std::move(shape), part.shape());
    total = total == kDynamic || shape[along] == kDynamic ? kDynamic : std::min(total + shape[along], kMaxElements + 1);
  }
  shape[along] = total;
  return shape;
}

void check_padding_value(const Node& node) {
  require(node, compatible(node.operands[1].type(), node.operands[0].type().with_shape({})),
          "the padding must be a scalar like the elements of {}, found {}", node.operands[0], node.operands[1]);
}

Ints pad_shape(const Node& node) {
  check_padding_value(node);
  Ints shape = node.operands[0].shape();
  const Ints& low = sized(node, "edge_padding_low", std::ssize(shape));
  const Ints& high = sized(node, "edge_padding_high", std::ssize(shape));
  const Ints& interior = sized(node, "interior_padding", std::ssize(shape), 0);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == kDynamic) continue;
    shape[i] = padded_size(node, shape[i], interior[i], low[i] + high[i]);
    require(node, shape[i] >= 0, "the padding leaves dimension {} with size {}", i, shape[i]);
  }
  return shape;
}

// The operands from `first` on are where a window of `sizes` starts.
void check_window(const Node& node, int64_t first, const Ints& sizes) {
  const Type& x = node.operands[0].type();
  const Values start(node.operands.begin() + first, node.operands.end());
  require(node, std::ssize(start) == x.rank(), "{} needs {} start indices, found {}", x, x.rank(), start.size());
  for (Value index : start) {
    require(node, is_integer(index.dtype()) && index.type() == Type(start[0].dtype(), {}),
            "the start indices must be integer scalars of one type, found {}", start);
  }
  require(node, within(sizes, x.shape), "a window of {} does not fit {}", sizes, x);
}

Ints index_select_shape(const Node& node) {
  const Type& x = node.operands[0].type();
  const Type& index = node.operands[1].type();
  const int64_t along = wrapped(node.attributes.integer("dim"), x.rank());
  const int64_t batches = wrapped(node.attributes.integer("batch_dims"), index.rank());
  require(node,
          is_integer(index.dtype) && batches >= 0 && batches <= std::min(along, index.rank()) && along < x.rank() &&
              compatible(pick(x.shape, sequence(batches)), pick(index.shape, sequence(batches))),
          "dim {} and batch_dims {} do not fit {}", along, batches, node.operands);
  Ints shape = x.shape;
  shape.insert(shape.erase(shape.begin() + along), index.shape.begin() + batches, index.shape.end());
  return shape;
}

void check_iota(const Node& node) {
  dimension(node, "iota_dimension", node.type().rank());
  require(node, node.type().dtype != DType::Bool, "it is not defined for {}", node.type());
}

void check_constant_like(const Node& node) {
  const Attribute* value = node.attributes.find("value");
  const Literal* literal = value != nullptr ? value->as<Literal>() : nullptr;
  const DType dtype = node.type().dtype;
  const bool fits = literal != nullptr ? literal->type() == Type(dtype, {})
                                       : value != nullptr && (dtype == DType::Bool  ? value->as<bool>() != nullptr
                                                              : dtype == DType::I64 ? value->integer().has_value()
                                                                                    : value->real().has_value());
  require(node, fits, "the value must be a number of the type in {}", node.type());
}

bool passes_on_bounded_size(const Node& node) {
  const Type& result = node.type();
  const int64_t open = position(result.shape, kDynamic);
  if (result.tuple || std::ranges::count(result.shape, kDynamic) != 1 || !result.bounds ||
      (*result.bounds)[open] == kDynamic)
    return false;
  return node.op == Op::Reshape ? !node.operands[0].type().is_static()
                                : contains(node.attributes.ints("broadcast_dimensions"), open);
}

Ints result_shape(const Node& node) {
  const Type& x = node.operands[0].type();
  if (node.op == Op::BroadcastInDim || node.op == Op::Reshape) {
    require(node, node.type().is_static() || passes_on_bounded_size(node),
            "the result's shape must be static, or have one bounded size from the operand, found {}", node.type());
  }
  switch (node.op) {
    case Op::BroadcastInDim: return broadcast_shape(node);
    case Op::Reshape: return reshape_shape(node);
    case Op::Slice: return slice_shape(node);
    case Op::Concatenate: return concatenate_shape(node);
    case Op::Pad: return pad_shape(node);
    case Op::TorchIndexSelect: return index_select_shape(node);
    case Op::Broadcast:
      return concatenated(sized(node, "broadcast_sizes", std::ssize(node.attributes.ints("broadcast_sizes")), 0),
                          x.shape);
    case Op::Transpose: {
      sized(node, "permutation", x.rank());
      const Ints& permutation = dimensions(node, "permutation", x.rank());
      check_same_quantization(node, [&](int64_t axis) { return position(permutation, axis); });
      return pick(x.shape, permutation);
    }
    case Op::DynamicSlice:
      check_window(node, 1, sized(node, "slice_sizes", x.rank(), 0));
      return node.attributes.ints("slice_sizes");
    case Op::DynamicUpdateSlice:
      require(node, node.operands.size() >= 2 && same_element(x, node.operands[1].type()),
              "it needs an operand and an update with the same elements, found {}", node.operands);
      check_window(node, 2, node.operands[1].shape());
      return x.shape;
    default: dimensions(node, "dimensions", x.rank()); return x.shape;
  }
}

void check_known_expansions(const Node& node) {
  require_distinct(node, "the known expanding and nonexpanding dimensions",
                   concatenated(node.attributes.ints("known_expanding_dimensions"),
                                node.attributes.ints("known_nonexpanding_dimensions")),
                   node.operands[0].type().rank());
}

}  // namespace

Types movement(const Node& node) {
  if (node.op == Op::Constant) {
    const Type& type = node.attributes.literal("value").type();
    require(node, node.type().is_static(), "the result's shape must be static, found {}", node.type());
    Type stored = type;  // A quantised constant is written as its stored integers.
    stored.quantization = node.type().quantization;
    if (stored.quantization && type.dtype == signed_type(bit_width(node.type().dtype)))
      stored.dtype = node.type().dtype;
    return {stored};
  }
  if (node.op == Op::Iota) {
    require(node, node.type().is_static(), "the result's shape must be static, found {}", node.type());
    check_iota(node);
    return node.types;
  }
  require(node, !node.operands.empty(), "it needs at least one operand");
  if (node.op == Op::ConstantLike) {
    check_constant_like(node);
    return {Type(node.type().dtype, node.operands[0].shape())};
  }
  return {node.operands[0].type().with_shape(result_shape(node))};
}

Types dynamic_movement(const Node& node) {
  const Type& x = node.operands[0].type();
  switch (node.op) {
    case Op::GetDimensionSize: dimension(node, "dimension", x.rank()); return {Type(DType::I32, {})};
    case Op::SetDimensionSize: {
      require(node, node.operands[1].type() == Type(DType::I32, {}), "the size must be a tensor<i32>, found {}",
              node.operands[1]);
      Type result = x;
      result.shape[dimension(node, "dimension", x.rank())] = kDynamic;
      return {result};
    }
    case Op::DynamicIota:
      require_size_list(node, node.operands[0], node.type().rank());
      check_iota(node);
      return node.types;
    case Op::DynamicBroadcastInDim:
      require_size_list(node, node.operands[1], node.type().rank());
      check_known_expansions(node);
      return {x.with_shape(broadcast_shape(node))};
    case Op::DynamicReshape:
      require_size_list(node, node.operands[1], node.type().rank());
      return {x.with_shape(reshape_shape(node))};
    case Op::DynamicPad:
      check_padding_value(node);
      require_size_list(node, node.operands[4], x.rank());
      if (const Literal* interior = constant_of(node.operands[4])) {
        const Ints values = interior->integers();
        require(node, std::ranges::all_of(values, [](int64_t value) { return value >= 0; }),
                "interior_padding must be at least 0, found {}", values);
      }
      [[fallthrough]];
    default:
      for (size_t i = node.operands.size() - 3; i < node.operands.size(); ++i)
        require_size_list(node, node.operands[i], x.rank());
      return {x.with_shape(Ints(x.rank(), kDynamic))};
  }
}

}  // namespace canter::rules
