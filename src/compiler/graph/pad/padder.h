// What the rules for each op build with.
#pragma once

#include <unordered_map>

#include "compiler/graph/ir/builder.h"
#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/pad/pad.h"

namespace canter::pad {

// A tensor of the padded function.
struct Padded {
  DType dtype() const { return value.dtype(); }
  int64_t rank() const { return std::ssize(dims); }
  bool is_static() const { return std::ranges::all_of(dims, &Dim::is_static); }

  Value value;
  Dims dims;
  bool is_costly = false;  // It is made from a product.
};
using Paddeds = std::vector<Padded>;

Ints extents_of(const Dims& dims);
Dims dims_of(const Ints& shape);
Dims pick(const Dims& dims, const Ints& axes);
// The same layouts, with nothing known of the contents.
Dims layouts_of(Dims dims);

// What is known of a function so far.
struct State {
  Value table;
  Signature signature;
  std::unordered_map<Value, Padded, ValueHash> padded;  // By the values of the function as it was.
  std::unordered_map<Value, Sizes, ValueHash> known;    // The elements of small tensors that depend only on sizes.
  std::vector<std::pair<Value, Padded>> replaced;       // What to put back in `padded` at the end of a region.

  int64_t entry_of(const Size& size);  // In the table, which grows if need be.
  Ints lengths_of(const Dims& dims);   // The attribute kLengths.
};

// Pads one node.
class Padder : public Builder {
 public:
  Padder(Module& module, Region& region, State& shared, Node& source)
      : Builder(module, region, source.location), state(shared), old(source) {}

  Padded operand(size_t index) const { return state.padded.at(old.operands[index]); }
  Paddeds operands(size_t first, size_t count) const;
  // Has the operand's later users read `x`, which differs from it only in its padding.
  void replace_operand(size_t index, Padded x);
  const Ints& ints(std::string_view attribute) const { return old.attributes.ints(attribute); }
  // The elements of an operand that must depend only on sizes.
  Sizes sizes(size_t index) const;
  // The same for a dynamic_* op, or the attribute that its static form has in place of that operand.
  Sizes sizes(size_t index, std::string_view attribute) const;
  // The old node on other operands, with the attributes and regions that it has now.
  Paddeds again(const Paddeds& inputs, const std::vector<Dims>& results);
  [[noreturn]] void refuse(std::string_view what) const;

  // Has a call refused unless these hold.
  void require(Requirement requirement);
  void require_equal(const Size& a, const Size& b);
  void require_at_most(const Size& a, const Size& b);

  // The size, as an i32 in each element.
  Value value_of(const Size& size, const Ints& shape = {});
  // The integers of any type, clamped to [0, most], as i32.
  Value clamp_index(Value index, const Size& most);

  // For each element of a tensor, whether it is not padding along any of `axes`. Null if there is none.
  Value is_inside(const Dims& dims, const Ints& axes);
  // With the scalar `fill` in the padding along `axes`.
  Padded mask(Padded x, const Ints& axes, Value fill);
  Padded mask_with_zeros(Padded x, const Ints& axes);

  // The same elements in another layout along one axis, which must be of the same size.
  Padded conform(Padded x, int64_t axis, const Dim& layout);
  Padded conform(Padded x, const Dims& layouts);
  // With no padding between the elements along the axis.
  Padded compact(const Padded& x, int64_t axis) { return conform(fence(x, axis), axis, Dim(x.dims[axis].size())); }
  // Before an op that moves elements along the axis. The plan cannot tell that such an op needs no padding, and would
  // compute that of every kernel before it. So a costly tensor goes to memory, with its lengths. That undoes any mask.
  Padded fence(Padded x, int64_t axis);
  // Gives both one layout along these axes.
  void unify(Padded& a, int64_t a_axis, Padded& b, int64_t b_axis);
  // Gives all one layout along every axis but `except`, and returns that.
  Dims unify(Paddeds& tensors, int64_t except = -1);

  // Cuts or extends an array along an axis.
  Value resize(Value x, int64_t axis, int64_t extent);
  // `extent` elements from `start`, an i32 in `range`. Those outside of the array are `fill`, by default 0.
  Value window(Value x, int64_t axis, Value start, Range range, int64_t extent, Value fill = {});
  Value window(Value x, int64_t axis, const Size& start, int64_t extent, Value fill = {});
  // A start for each dimension of `x`: 0, but along `axis`.
  Values starts_along(Value x, int64_t axis, Value start);
  Value zero_of(Value x);
  // Moves the elements along an axis, by a gather.
  Value relayout(Value x, int64_t axis, const Dim& from, const Dim& to);

  State& state;
  Node& old;
};

// The elements of the node's result, if they are few and depend only on sizes.
std::optional<Sizes> evaluate_sizes(const State& state, const Node& node);

// The rules, each for an op and its dynamic_* form.

Padded pad_elementwise(Padder& padder);
Padded pad_iota(Padder& padder);
Padded pad_broadcast(Padder& padder);
Padded pad_reshape(Padder& padder);
Padded pad_transpose(Padder& padder);
Padded pad_reverse(Padder& padder);
Padded pad_slice(Padder& padder);
Padded pad_concatenate(Padder& padder);
Padded pad_pad(Padder& padder);
// What pad_pad() does along one axis.
Padded pad_along(Padder& padder, Padded x, int64_t axis, Value fill, const Size& low, const Size& high, int64_t gap);

Padded pad_dynamic_slice(Padder& padder);
Padded pad_dynamic_update_slice(Padder& padder);
Padded pad_gather(Padder& padder);
Paddeds pad_scatter(Padder& padder);

Paddeds pad_reduce(Padder& padder);
Paddeds pad_reduce_window(Padder& padder);
Padded pad_dot(Padder& padder);
Padded pad_convolution(Padder& padder);
Paddeds pad_sort(Padder& padder);
Paddeds pad_top_k(Padder& padder);
Paddeds pad_batched(Padder& padder);

}  // namespace canter::pad
