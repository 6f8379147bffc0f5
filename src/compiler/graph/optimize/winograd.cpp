// use_winograd(): F(2x2, 3x3) of Lavin and Gray. A 4x4 tile of the input gives a 2x2 tile of the result with 16
// products for each pair of channels, in place of 36. Along one dimension, for inputs d and weights g:
//
//   m0 = (d0 - d2) g0                     y0 = m1 + m2 + m0
//   m1 = (d1 + d2) (g0 + g1 + g2) / 2     y1 = m1 - m2 + m3
//   m2 = (d2 - d1) (g0 - g1 + g2) / 2
//   m3 = (d3 - d1) g2
//
// Larger tiles save more, but their factors are not powers of two, and they round several times as much.
// Integers take twice the weights along each dimension and a quarter of the result, which is exact.
#include <algorithm>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/ir/lengths.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/dot_instructions.h"
#include "compiler/graph/optimize/frozen.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

constexpr int64_t kFewestChannels = 32;  // With fewer, the transforms cost what the products save.
constexpr int64_t kFewestTiles = 16;
constexpr int64_t kFewestTilesToTransformWeights = 1024;  // On every run.

bool is_highest_precision(const Node& node) {
  const Attribute* given = node.attributes.find("precision_config");
  const auto* precisions = given != nullptr ? given->as<std::vector<Attribute>>() : nullptr;
  return precisions != nullptr && std::ranges::count(*precisions, Attribute("HIGHEST")) > 0;
}

// Its padding is explicit by now, and its channels are last.
bool is_plain_three_by_three(const Node& node) {
  const Attributes& attributes = node.attributes;
  if (node.op != Op::Convolution || (node.operands[0].dtype() != DType::F32 && !attributes.flag(kHasHeadroom)))
    return false;
  const auto is_pixels_then_channels = [&](const std::string& side) {
    return attributes.ints(side + "_spatial_dimensions") == Ints{1, 2} &&
           attributes.integer(side + "_feature_dimension") == 3;
  };
  return is_pixels_then_channels("input") && is_pixels_then_channels("output") &&
         pick(node.operands[1].shape(), attributes.ints("kernel_spatial_dimensions")) == Ints{3, 3} &&
         attributes.ints("window_strides") == Ints{1, 1} && attributes.ints("rhs_dilation") == Ints{1, 1} &&
         attributes.integer("feature_group_count") * attributes.integer("batch_group_count") == 1;
}

// The transformed input and the products are [batch, tile row, 4, tile column, 4, channel], which keeps what a row of
// tiles reads and writes close together.
class Winograd {
 public:
  Winograd(Builder& builder, const Node& node)
      : builder_(builder),
        node_(node),
        rows_((node.type().shape[1] + 1) / 2),
        columns_((node.type().shape[2] + 1) / 2) {}

  int64_t tiles() const { return node_.type().shape[0] * rows_ * columns_; }

  Value build() {
    const Ints& shape = node_.type().shape;
    const Value products = contract(transformed_input(), transformed_weights(),
                                    {4, 4, shape[0], rows_, columns_, shape[3]}, {2, 4}, {0, 1}, 5, 2);
    Value tiles = transformed_back(materialize(builder_, builder_.transpose(products, {2, 3, 0, 4, 1, 5})));
    if (is_integer(tiles.dtype()))
      tiles = builder_.binary(Op::ShiftRightArithmetic, tiles, builder_.splat(tiles.type(), 2));
    return builder_.slice(builder_.reshape(tiles, {shape[0], 2 * rows_, 2 * columns_, shape[3]}), Ints(4, 0), shape);
  }

 private:
  Value contract(Value lhs, Value rhs, Ints shape, Ints lhs_batch, Ints rhs_batch, int64_t lhs_k, int64_t rhs_k) {
    return builder_.op(Op::DotGeneral, {lhs, rhs}, {node_.type().dtype, std::move(shape)},
                       {{"lhs_batching_dimensions", std::move(lhs_batch)},
                        {"rhs_batching_dimensions", std::move(rhs_batch)},
                        {"lhs_contracting_dimensions", Ints{lhs_k}},
                        {"rhs_contracting_dimensions", Ints{rhs_k}}});
  }

  Value numbers(DType dtype, Ints shape, const std::vector<float>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    return builder_.convert(builder_.constant(Literal({DType::F32, std::move(shape)}, {bytes.begin(), bytes.end()})),
                            dtype);
  }

  // `first` + `second`, or minus it, by the sign for each place along `dimension`.
  Value add_signed(Value first, Value second, const std::vector<float>& signs, int64_t dimension) {
    const Value factors =
        builder_.broadcast(numbers(first.dtype(), {std::ssize(signs)}, signs), first.shape(), {dimension});
    return builder_.binary(Op::Add, first, builder_.binary(Op::Multiply, factors, second));
  }

  // [4, 4, input channel, output channel]
  Value transformed_weights() {
    const Attributes& attributes = node_.attributes;
    const Ints channels = {attributes.integer("kernel_input_feature_dimension"),
                           attributes.integer("kernel_output_feature_dimension")};
    Value weights =
        builder_.transpose(node_.operands[1], concatenated(attributes.ints("kernel_spatial_dimensions"), channels));
    for (const int64_t dimension : {0, 1}) {
      if (attributes.ints("window_reversal")[dimension] != 0) weights = builder_.reverse(weights, {dimension});
    }
    const DType dtype = node_.type().dtype;
    const float half = is_integer(dtype) ? 1 : 0.5;
    const Value matrix = numbers(dtype, {4, 3}, {2 * half, 0, 0, half, half, half, half, -half, half, 0, 0, 2 * half});
    const int64_t inputs = weights.shape()[2];
    const int64_t outputs = weights.shape()[3];
    weights = contract(matrix, builder_.convert(materialize(builder_, weights), dtype), {4, 3, inputs, outputs}, {}, {},
                       1, 1);
    weights = contract(matrix, weights, {4, 4, inputs, outputs}, {}, {}, 1, 1);
    return materialize(builder_, builder_.convert(weights, node_.operands[1].dtype()));
  }

  // Replaces `dimension` by two: the tiles, and the pixels at `offsets` in each.
  Value pixels_of_tiles(Value x, int64_t dimension, int64_t tiles, const Ints& offsets) {
    Ints places;
    for (int64_t tile = 0; tile < tiles; ++tile) places = concatenated(std::move(places), shifted(offsets, 2 * tile));
    Ints sizes = x.shape();
    Ints shape = x.shape();
    sizes[dimension] = 1;
    shape[dimension] = 4;
    shape.insert(shape.begin() + dimension, tiles);
    return builder_.op(Op::Gather, {x, builder_.constant(Literal::from_integers({DType::I32, {tiles, 4}}, places))},
                       {x.dtype(), shape},
                       {{"offset_dims", other_dimensions(std::ssize(shape), {dimension, dimension + 1})},
                        {"collapsed_slice_dims", Ints{dimension}},
                        {"operand_batching_dims", Ints{}},
                        {"start_indices_batching_dims", Ints{}},
                        {"start_index_map", Ints{dimension}},
                        {"index_vector_dim", int64_t{2}},
                        {"slice_sizes", sizes}});
  }

  Value transformed_input() {
    const Value input = node_.operands[0];
    const Ints missing = {0, 2 * rows_ + 2 - input.shape()[1], 2 * columns_ + 2 - input.shape()[2], 0};
    const Value padded =
        materialize(builder_, builder_.pad(input, builder_.splat({input.dtype(), {}}, 0), Ints(4, 0), missing));
    const Ints firsts = {0, 1, 2, 3};
    const Ints seconds = {2, 2, 1, 1};
    const std::vector<float> signs = {-1, 1, -1, -1};
    const auto along_rows = [&](const Ints& row_offsets) {
      const Value rows = pixels_of_tiles(padded, 1, rows_, row_offsets);
      return add_signed(pixels_of_tiles(rows, 3, columns_, firsts), pixels_of_tiles(rows, 3, columns_, seconds), signs,
                        4);
    };
    return materialize(builder_, add_signed(along_rows(firsts), along_rows(seconds), signs, 2));
  }

  // A view of the products that are term number `term` of the two results along `dimension`.
  Value term_of(Value products, int64_t dimension, int64_t term) {
    Ints start(6, 0);
    Ints strides(6, 1);
    Ints shape = products.shape();
    shape[dimension] = 2;
    if (term == 0) {
      strides[dimension] = 3;
      return builder_.slice(products, start, products.shape(), strides);
    }
    return builder_.broadcast(builder_.slice_along(products, dimension, term, term + 1), shape, sequence(6));
  }

  Value transformed_back(Value products) {
    const auto combine = [&](int64_t dimension, const std::function<Value(int64_t)>& term) {
      return builder_.binary(Op::Add, add_signed(term(1), term(2), {1, -1}, dimension), term(0));
    };
    return combine(2, [&](int64_t row) {
      return combine(4, [&](int64_t column) { return term_of(term_of(products, 2, row), 4, column); });
    });
  }

  Builder& builder_;
  const Node& node_;
  int64_t rows_, columns_;  // Of tiles.
};

}  // namespace

void use_winograd(Module& module) {
  // The transforms would hide which tiles are only the padding of a run-time length.
  const auto lists_lengths = [](const Attributes& attributes) { return attributes.find(kLengthTable) != nullptr; };
  if (std::ranges::any_of(module.functions[0].parameter_attributes, lists_lengths)) return;
  const FrozenValues frozen(module);
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (!is_plain_three_by_three(node) || is_highest_precision(node)) return std::nullopt;
    Winograd winograd(builder, node);
    const int64_t channels = std::min(node.operands[0].shape()[3], node.type().shape[3]);
    const int64_t fewest_tiles = frozen.contains(node.operands[1]) ? kFewestTiles : kFewestTilesToTransformWeights;
    if (channels < kFewestChannels || winograd.tiles() < fewest_tiles) return std::nullopt;
    return Values{winograd.build()};
  });
}

}  // namespace canter
