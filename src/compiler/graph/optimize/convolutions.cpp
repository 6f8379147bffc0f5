#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

constexpr int64_t kMostPhases = 8;
constexpr int64_t kLineBytes = 64;

int64_t modulo(int64_t a, int64_t b) { return (a % b + b) % b; }

class ConvolutionLowering {
 public:
  ConvolutionLowering(Builder& builder, const Node& node)
      : builder_(builder),
        input_(node.operands[0]),
        weights_(node.operands[1]),
        type_(node.type()),
        attributes_(node.attributes) {}

  Value lower() {
    const Ints& dilation = attributes_.ints("lhs_dilation");
    for (size_t i = 0; i < dilation.size(); ++i) {
      const bool plain = attributes_.ints("window_strides")[i] == 1 && attributes_.ints("rhs_dilation")[i] == 1;
      if (dilation[i] > 1 && plain && phases_ * dilation[i] <= kMostPhases) return by_phases(i);
    }
    return with_explicit_padding();
  }

 private:
  void set(const char* name, size_t index, int64_t value) {
    Ints values = attributes_.ints(name);
    values[index] = value;
    attributes_.set(name, values);
  }

  // Output s * q + phase meets real input only under every s-th tap.
  Value one_phase(size_t spatial, int64_t phase) const {
    const int64_t step = attributes_.ints("lhs_dilation")[spatial];
    const int64_t low = attributes_.ints("padding")[2 * spatial];
    const int64_t tap_dimension = attributes_.ints("kernel_spatial_dimensions")[spatial];
    const int64_t first_tap = modulo(low - phase, step);
    ConvolutionLowering part = *this;
    int64_t& count = part.type_.shape[attributes_.ints("output_spatial_dimensions")[spatial]];
    count = (count + step - 1) / step;
    if (first_tap >= weights_.shape()[tap_dimension]) return builder_.splat(part.type_, 0);

    if (attributes_.ints("window_reversal")[spatial] != 0) part.weights_ = builder_.reverse(weights_, {tap_dimension});
    Ints start(weights_.shape().size(), 0);
    Ints strides(start.size(), 1);
    start[tap_dimension] = first_tap;
    strides[tap_dimension] = step;
    part.weights_ = builder_.slice(part.weights_, start, weights_.shape(), strides);
    const int64_t before = (low - phase - first_tap) / step;
    const int64_t size = input_.shape()[attributes_.ints("input_spatial_dimensions")[spatial]];
    part.set("padding", 2 * spatial, before);
    part.set("padding", 2 * spatial + 1, count + part.weights_.shape()[tap_dimension] - 1 - before - size);
    part.set("window_reversal", spatial, 0);
    part.set("lhs_dilation", spatial, 1);
    part.phases_ *= step;
    return part.lower();
  }

  Value by_phases(size_t spatial) const {
    const int64_t step = attributes_.ints("lhs_dilation")[spatial];
    const int64_t dimension = attributes_.ints("output_spatial_dimensions")[spatial];
    Ints joined = type_.shape;
    Ints apart = type_.shape;
    apart[dimension] = (apart[dimension] + step - 1) / step;
    joined[dimension] = apart[dimension] * step;
    apart.insert(apart.begin() + dimension + 1, 1);
    Values parts;
    for (int64_t phase = 0; phase < step; ++phase) parts.push_back(builder_.reshape(one_phase(spatial, phase), apart));
    const Value interleaved = builder_.reshape(builder_.concatenate(parts, dimension + 1), joined);
    return builder_.slice_along(interleaved, dimension, 0, type_.shape[dimension]);
  }

  // Walking the weights takes one channel from each of many pixels in turn.
  bool pixels_share_cache_sets() const {
    const int64_t taps = product(pick(weights_.shape(), attributes_.ints("kernel_spatial_dimensions")));
    return attributes_.flag(kWalksWeights) && taps > 1 &&
           input_.shape().back() * byte_width(input_.dtype()) % (8 * kLineBytes) == 0;
  }

  Value with_explicit_padding() {
    const Ints dimensions = attributes_.ints("input_spatial_dimensions");
    Ints low(input_.shape().size(), 0);
    Ints high = low;
    Ints interior = low;
    for (size_t i = 0; i < dimensions.size(); ++i) {
      low[dimensions[i]] = attributes_.ints("padding")[2 * i];
      high[dimensions[i]] = attributes_.ints("padding")[2 * i + 1];
      interior[dimensions[i]] = attributes_.ints("lhs_dilation")[i] - 1;
    }
    attributes_.set("padding", Ints(2 * dimensions.size(), 0));
    attributes_.set("lhs_dilation", Ints(dimensions.size(), 1));
    const bool skews = pixels_share_cache_sets();
    if (skews) high.back() = kLineBytes / byte_width(input_.dtype());
    Value padded = builder_.pad(input_, builder_.splat({input_.dtype(), {}}, 0), low, high, interior);
    if (skews)
      padded = builder_.slice_along(materialize(builder_, padded), input_.type().rank() - 1, 0, input_.shape().back());
    return builder_.op(Op::Convolution, {padded, weights_}, type_, attributes_);
  }

  Builder& builder_;
  Value input_;
  Value weights_;
  Type type_;
  Attributes attributes_;
  int64_t phases_ = 1;  // That the original has been cut into so far.
};

}  // namespace

void lower_convolutions(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::Convolution) return std::nullopt;
    return Values{ConvolutionLowering(builder, node).lower()};
  });
}

}  // namespace canter
