// Dot products and convolutions.
#include <map>

#include "compiler/graph/ir/einsum.h"
#include "compiler/graph/ir/verify/rules.h"

namespace canter::rules {
namespace {

void check_precision(const Node& node) {
  const Attribute* given = node.attributes.find("precision_config");
  const auto* precisions = given != nullptr ? given->as<std::vector<Attribute>>() : nullptr;
  bool all_default = true;
  if (precisions != nullptr) {
    require(node, precisions->size() <= 2, "precision_config must have at most 2 entries, found {}",
            precisions->size());
    for (const Attribute& precision : *precisions) {
      all_default &= precision == Attribute("DEFAULT");
      require(node,
              precision == Attribute("DEFAULT") || precision == Attribute("HIGH") || precision == Attribute("HIGHEST"),
              "a precision must be DEFAULT, HIGH or HIGHEST, found {}", to_string(precision));
    }
  }
  given = node.attributes.find("algorithm");
  if (const auto* algorithm = given != nullptr ? given->as<Attributes>() : nullptr) {
    require(node, all_default, "with an algorithm, the precisions must be DEFAULT");
    for (const char* role : {"lhs_precision_type", "rhs_precision_type", "accumulation_type"}) {
      const std::string& name = algorithm->text(role);
      require(node, name == "tf32" || is_float(find_dtype(name).value_or(DType::Token)),
              "{} must be a float type, found {}", role, name);
    }
    for (const char* count : {"lhs_component_count", "rhs_component_count", "num_primitive_operations"}) {
      require(node, algorithm->integer(count) > 0, "{} must be positive, found {}", count, algorithm->integer(count));
    }
  }
}

// The weights may be quantised alone, or with the input and the result.
void check_quantization(const Node& node) {
  const Type& lhs = node.operands[0].type();
  const Type& rhs = node.operands[1].type();
  const Type& result = node.type();
  if (!lhs.quantization && !rhs.quantization && !result.quantization) return;
  require(node, rhs.quantization && !lhs.quantization == !result.quantization,
          "either rhs alone or both operands and the result must be quantised, found {} -> {}", node.operands, result);
  const DType expressed = rhs.quantization->expressed;
  if (!lhs.quantization) {
    require(node, lhs.dtype == expressed && result.dtype == expressed,
            "lhs and the result must hold the float type of {}", rhs);
    return;
  }
  require(
      node,
      lhs.dtype == rhs.dtype && lhs.quantization->expressed == expressed && result.quantization->expressed == expressed,
      "the operands must share their storage type, and all their float type, found {} -> {}", node.operands, result);
  require(node, lhs.quantization->axis < 0 && (rhs.quantization->axis >= 0 || result.quantization->axis < 0),
          "only rhs, and then the result, may have a scale for each slice, found {} -> {}", node.operands, result);
}

// Checks one operand's dimension numbers, and returns the dimensions that they leave free.
Ints free_dimensions(const Node& node, const Type& type, const Ints& taken) {
  require_distinct(node, "an operand's batching and contracting dimensions", taken, type.rank());
  return other_dimensions(type.rank(), taken);
}

Ints ragged_shape(const Node& node, Ints shape, const Ints& lhs_free) {
  const Type& lhs = node.operands[0].type();
  const Type& sizes = node.operands[2].type();
  const Ints& batching = node.attributes.ints("lhs_batching_dimensions");
  const Ints& contracting = node.attributes.ints("lhs_contracting_dimensions");
  sized(node, "lhs_ragged_dimensions", 1);
  const int64_t ragged = dimensions(node, "lhs_ragged_dimensions", lhs.rank())[0];
  const Ints& groups = sized(node, "rhs_group_dimensions", contains(lhs_free, ragged) ? 1 : 0);
  Ints outer = concatenated(batching, contains(contracting, ragged) ? contracting : lhs_free);
  outer.resize(position(outer, ragged));
  const Ints wanted = concatenated(sizes.rank() == 1 ? Ints() : pick(lhs.shape, outer),
                                   {groups.empty() ? kDynamic : node.operands[1].shape()[groups[0]]});
  require(node, is_integer(sizes.dtype) && compatible(sizes.shape, wanted),
          "the group sizes must be integers of shape {}, found {}", wanted, sizes);
  if (contains(contracting, ragged)) shape.insert(shape.begin(), sizes.shape.back());
  return shape;
}

Ints dot_general_shape(const Node& node) {
  const Type& lhs = node.operands[0].type();
  const Type& rhs = node.operands[1].type();
  const Ints& lhs_batching = node.attributes.ints("lhs_batching_dimensions");
  const Ints& rhs_batching = node.attributes.ints("rhs_batching_dimensions");
  const Ints& lhs_contracting = node.attributes.ints("lhs_contracting_dimensions");
  const Ints& rhs_contracting = node.attributes.ints("rhs_contracting_dimensions");
  const Ints groups = node.op == Op::RaggedDot ? node.attributes.ints("rhs_group_dimensions") : Ints();
  const Ints lhs_free = free_dimensions(node, lhs, concatenated(lhs_batching, lhs_contracting));
  const Ints rhs_free = free_dimensions(node, rhs, concatenated(concatenated(rhs_batching, rhs_contracting), groups));
  const auto matched = [&](const char* role, const Ints& left, const Ints& right) {
    require(node, compatible(left, right), "the {} sizes differ: lhs has {}, rhs has {}", role, left, right);
    return merged(left, right);
  };
  matched("contracting", pick(lhs.shape, lhs_contracting), pick(rhs.shape, rhs_contracting));
  const Ints batch = matched("batching", pick(lhs.shape, lhs_batching), pick(rhs.shape, rhs_batching));
  if (const Quantization* q = rhs.quantization.get()) {
    require(node, !contains(rhs_contracting, q->axis), "the quantised axis of {} must not be contracted", rhs);
  }
  Ints shape = concatenated(concatenated(batch, pick(lhs.shape, lhs_free)), pick(rhs.shape, rhs_free));
  return node.op == Op::RaggedDot ? ragged_shape(node, std::move(shape), lhs_free) : shape;
}

Ints dot_shape(const Node& node) {
  Ints lhs = node.operands[0].shape();
  const Ints& rhs = node.operands[1].shape();
  require(node, !lhs.empty() && lhs.size() <= 2 && !rhs.empty() && rhs.size() <= 2 && compatible(lhs.back(), rhs[0]),
          "it multiplies vectors and matrices whose inner sizes agree, found {}", node.operands);
  lhs.pop_back();
  return concatenated(lhs, {rhs.begin() + 1, rhs.end()});
}

Ints einsum_shape(const Node& node) {
  auto [inputs, output] = parse_einsum(node);
  std::map<int64_t, int64_t> sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    require(node, !node.operands[i].type().quantization, "it is not defined for {}", node.operands[i]);
    for (size_t d = 0; d < inputs[i].size(); ++d) {
      const int64_t size = node.operands[i].shape()[d];
      int64_t& known = sizes.emplace(inputs[i][d], size).first->second;
      require(node, compatible(known, size), "a label has both size {} and size {} in {}", known, size, node.operands);
      known = std::max(known, size);
    }
  }
  for (int64_t& label : output) label = sizes[label];
  return output;
}

// The dimensions of one of a convolution's tensors: the two that are named, then the spatial ones.
Ints layout(const Node& node, const char* first, const char* second, const char* spatial, int64_t rank) {
  const Ints all =
      concatenated({node.attributes.integer(first), node.attributes.integer(second)}, sized(node, spatial, rank - 2));
  require_distinct(node, "each tensor's dimension numbers", all, rank);
  return all;
}

}  // namespace

Types contraction(const Node& node) {
  check_precision(node);
  if (node.op == Op::Einsum || node.op == Op::UnaryEinsum) return {Type(node.type().dtype, einsum_shape(node))};
  if (node.op == Op::DotGeneral) check_quantization(node);
  return {node.type().with_shape(node.op == Op::Dot ? dot_shape(node) : dot_general_shape(node))};
}

Types convolution(const Node& node) {
  const Type& lhs = node.operands[0].type();
  const Type& rhs = node.operands[1].type();
  const int64_t rank = lhs.rank();
  require(node, rank >= 2 && rhs.rank() == rank, "the operands must have one rank, of at least 2, found {} and {}", lhs,
          rhs);
  check_precision(node);
  check_quantization(node);
  // Frameworks mix 8-bit floats, and dot instructions mix the signs of bytes.
  const bool mixes_bytes =
      bit_width(lhs.dtype) == 8 && bit_width(rhs.dtype) == 8 && is_float(lhs.dtype) == is_float(rhs.dtype);
  require(node, lhs.dtype == rhs.dtype || rhs.quantization || mixes_bytes,
          "the element types must be the same, found {} and {}", lhs, rhs);
  const Ints input = pick(
      lhs.shape, layout(node, "input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions", rank));
  const Ints kernel_layout = layout(node, "kernel_input_feature_dimension", "kernel_output_feature_dimension",
                                    "kernel_spatial_dimensions", rank);
  const Ints kernel = pick(rhs.shape, kernel_layout);
  const Ints output =
      layout(node, "output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions", rank);
  for (const auto& [type, features] : {std::pair(&rhs, kernel_layout[1]), std::pair(&node.type(), output[1])}) {
    require(node, !type->quantization || type->quantization->axis < 0 || type->quantization->axis == features,
            "the quantised axis of {} must be the output features", *type);
  }

  const int64_t feature_groups = node.attributes.integer("feature_group_count");
  const int64_t batch_groups = node.attributes.integer("batch_group_count");
  require(node, std::min(feature_groups, batch_groups) == 1,
          "the group counts must be positive, and one of them 1, found {} for features and {} for the batch",
          feature_groups, batch_groups);
  const auto divided = [&](int64_t size, int64_t groups, const char* what) {
    require(node, size == kDynamic || size % groups == 0, "the {} must divide into {} groups, found {}", what, groups,
            size);
    return size == kDynamic ? kDynamic : size / groups;
  };
  divided(kernel[1], std::max(feature_groups, batch_groups), "output features");
  require(node, compatible(divided(input[1], feature_groups, "input features"), kernel[0]),
          "the input has {} features in {} groups, but the kernel takes {}", input[1], feature_groups, kernel[0]);

  sized(node, "window_reversal", rank - 2, 0);
  if (node.op == Op::DynamicConv) {
    require(node, is_integer(node.operands[2].dtype()) && node.operands[2].shape() == Ints{rank - 2, 2},
            "the padding must hold {} pairs of integers, found {}", rank - 2, node.operands[2]);
  }
  const Ints window(kernel.begin() + 2, kernel.end());
  require(node, !contains(window, 0), "the kernel's window must not be empty, found {}", window);
  const Ints sizes =
      concatenated({divided(input[0], batch_groups, "batch"), kernel[1]},
                   window_counts(node, {input.begin() + 2, input.end()}, {window, "lhs_dilation", "rhs_dilation"}));
  Ints shape(rank);
  for (int64_t i = 0; i < rank; ++i) shape[output[i]] = sizes[i];
  return {node.type().with_shape(std::move(shape))};
}

}  // namespace canter::rules
