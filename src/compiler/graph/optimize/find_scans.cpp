// Long windows cost their length for each result. As running reductions they cost the same at any length.
#include <algorithm>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/combiners.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

// How many windows must cover each element for a rewrite to beat combining each window's elements in registers.
constexpr int64_t kOverlapForScans = 96;
constexpr int64_t kOverlapForSeparating = 25;

// A ReduceWindow along one dimension.
struct Window {
  int64_t dimension;
  int64_t size;
  int64_t stride;
  int64_t low;  // Padding.
  int64_t high;

  bool changes_nothing() const { return size == 1 && stride == 1 && low == 0 && high == 0; }
};

std::vector<Window> windows_of(const Node& node) {
  const Attributes& attributes = node.attributes;
  const Ints& padding = attributes.ints("padding");
  std::vector<Window> windows;
  for (int64_t i = 0; i < node.type().rank(); ++i) {
    const Window window = {i, attributes.ints("window_dimensions")[i], attributes.ints("window_strides")[i],
                           padding[2 * i], padding[2 * i + 1]};
    if (!window.changes_nothing()) windows.push_back(window);
  }
  return windows;
}

// Moves a Pad that only adds the combiner's identity into the window's own padding.
void absorb_pad(Node& node, Op op) {
  const Node& pad = *node.operands[0].node;
  if (pad.op != Op::Pad || !is_identity(op, pad.operands[1])) return;
  const Ints& low = pad.attributes.ints("edge_padding_low");
  const Ints& high = pad.attributes.ints("edge_padding_high");
  if (pad.attributes.ints("interior_padding") != Ints(low.size(), 0) || pad.operands[0].type().size() == 0) return;
  Ints padding = node.attributes.ints("padding");
  for (size_t i = 0; i < low.size(); ++i) {
    if (low[i] < 0 || high[i] < 0) return;
    padding[2 * i] += low[i];
    padding[2 * i + 1] += high[i];
  }
  node.attributes.set("padding", padding);
  node.operands[0] = pad.operands[0];
}

// Windows of a plain combiner, from an init that it may take any number of times.
class WindowLowering {
 public:
  WindowLowering(Builder& builder, Op op, Value init) : builder_(builder), op_(op), init_(init) {}

  Value lower(Value x, const Window& window) {
    if (window.size < kOverlapForScans * window.stride && !is_running(x, window)) return direct(x, window);
    const Value all = is_running(x, window) ? running(x, window) : sliding(x, window);
    Ints strides(x.shape().size(), 1);
    strides[window.dimension] = window.stride;
    return builder_.slice(all, Ints(strides.size(), 0), all.shape(), strides);
  }

  // Whether every window starts at the first element, or every window ends at the last.
  static bool is_running(Value x, const Window& window) {
    const int64_t count = positions(x, window);
    return window.stride == 1 && count > 1 && std::max(window.low, window.high) >= count - 1 &&
           2 * count >= x.shape()[window.dimension];
  }

 private:
  // At a stride of 1.
  static int64_t positions(Value x, const Window& window) {
    return x.shape()[window.dimension] + window.low + window.high - window.size + 1;
  }

  // This fuses, and needs no carry.
  Value scan_pairs(Value x, int64_t dimension, bool reverse) {
    const Value first = builder_.slice_along(x, dimension, reverse ? 1 : 0, reverse ? 2 : 1);
    const Value second = builder_.slice_along(x, dimension, reverse ? 0 : 1, reverse ? 1 : 2);
    const Value one = builder_.binary(op_, builder_.broadcast(init_, first.shape(), {}), first);
    const Value both = builder_.binary(op_, one, second);
    return builder_.concatenate(reverse ? Values{both, one} : Values{one, both}, dimension);
  }

  Value scan(Value x, int64_t dimension, bool reverse) {
    if (x.shape()[dimension] == 2) return scan_pairs(x, dimension, reverse);
    const Attributes attributes = {{"dimension", dimension}, {"reverse", reverse}};
    return builder_.node(Op::Scan, {x, init_}, {x.type()}, attributes, {builder_.combiner(op_, x.dtype())})->result();
  }

  // The padding that every window's start lies in is cut down to what holds the ends of some.
  Value running(Value x, const Window& window) {
    const int64_t count = positions(x, window);
    const bool reverse = window.low < count - 1;
    const int64_t kept = std::max<int64_t>((reverse ? window.high : window.low) - (window.size - 1), 0);
    x = pad_along(builder_, x, init_, window.dimension, reverse ? window.low : kept, reverse ? kept : window.high);
    const int64_t first = reverse ? 0 : x.shape()[window.dimension] - count;
    return builder_.slice_along(scan(x, window.dimension, reverse), window.dimension, first, first + count);
  }

  // After van Herk, and Gil and Werman: cut into blocks of the window's size, each window is the end of one block and
  // the start of the next.
  Value sliding(Value x, const Window& window) {
    const int64_t dimension = window.dimension;
    const int64_t count = positions(x, window);
    const Value padded = pad_along(builder_, x, init_, dimension, window.low, window.high + 1);
    const Value blocks = cut(builder_, padded, dimension, window.size, init_);
    const Value ends = scan(blocks, dimension + 1, true);
    const Value starts = scan(pad_along(builder_, blocks, init_, dimension + 1, 1, -1), dimension + 1, false);
    Ints joined = x.shape();
    joined[dimension] = blocks.shape()[dimension] * window.size;
    const auto from = [&](Value scanned, int64_t first) {
      return builder_.slice_along(builder_.reshape(scanned, joined), dimension, first, first + count);
    };
    return builder_.binary(op_, from(ends, 0), from(starts, window.size));
  }

  Value direct(Value x, const Window& window) {
    const Ints ones(x.shape().size(), 1);
    Ints sizes = ones;
    Ints strides = ones;
    Ints padding(2 * ones.size(), 0);
    Ints shape = x.shape();
    sizes[window.dimension] = window.size;
    strides[window.dimension] = window.stride;
    padding[2 * window.dimension] = window.low;
    padding[2 * window.dimension + 1] = window.high;
    shape[window.dimension] = (positions(x, window) - 1) / window.stride + 1;
    const Attributes attributes = {{"window_dimensions", sizes},
                                   {"window_strides", strides},
                                   {"padding", padding},
                                   {"base_dilations", ones},
                                   {"window_dilations", ones}};
    return builder_
        .node(Op::ReduceWindow, {x, init_}, {Type(x.dtype(), shape)}, attributes, {builder_.combiner(op_, x.dtype())})
        ->result();
  }

  Builder& builder_;
  Op op_;
  Value init_;
};

// One dimension after the other.
std::optional<Values> lower_plain_windows(Builder& builder, const Node& node, Op op) {
  Value x = node.operands[0];
  const std::vector<Window> windows = windows_of(node);
  int64_t overlap = 1;
  bool runs = false;
  for (const Window& window : windows) {
    if (x.shape()[window.dimension] + std::min<int64_t>(window.low, 0) + std::min<int64_t>(window.high, 0) <= 0)
      return std::nullopt;
    overlap *= std::max<int64_t>(window.size / window.stride, 1);
    runs |= WindowLowering::is_running(x, window);
  }
  if (!runs && overlap < (windows.size() == 1 ? kOverlapForScans : kOverlapForSeparating)) return std::nullopt;

  const DType working = is_narrow_float(x.dtype()) ? DType::F32 : x.dtype();
  WindowLowering lowering(builder, op, builder.convert(node.operands[1], working));
  x = builder.convert(x, working);
  for (const Window& window : windows) x = lowering.lower(x, window);
  return Values{builder.convert(x, node.type().dtype)};
}

// With any combiner and any number of results, if result i combines the elements up to i, or from i on.
std::optional<Values> as_scan(Builder& builder, Node& node) {
  const std::vector<Window> windows = windows_of(node);
  if (windows.size() != 1 || node.type() != node.operands[0].type()) return std::nullopt;
  const Window& window = windows[0];
  const bool grows = window.stride == 1 && window.size >= node.type().shape[window.dimension] &&
                     std::min(window.low, window.high) == 0 && std::max(window.low, window.high) == window.size - 1;
  if (!grows) return std::nullopt;
  const Attributes attributes = {{"dimension", window.dimension}, {"reverse", window.low == 0}};
  return builder.node(Op::Scan, node.operands, node.types, attributes, std::move(node.regions))->results();
}

}  // namespace

void find_scans(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::ReduceWindow || node.operands[0].type().size() == 0) return std::nullopt;
    const Ints ones(node.type().rank(), 1);
    if (node.attributes.ints("base_dilations") != ones || node.attributes.ints("window_dilations") != ones)
      return std::nullopt;
    const Op op = combiner_op(node.regions[0]);
    if (op == Op::Parameter || !may_repeat(op, node.operands[1])) return as_scan(builder, node);
    absorb_pad(node, op);
    return lower_plain_windows(builder, node, op);
  });
}

}  // namespace canter
