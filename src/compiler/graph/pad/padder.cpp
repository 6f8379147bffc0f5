#include "compiler/graph/pad/padder.h"

#include <numeric>

#include "compiler/graph/ir/lengths.h"
#include "compiler/graph/ir/verify/verify.h"

namespace canter::pad {
namespace {

// Every multiple of a length is tested by that length, so that all its masks and limits look alike.
Size length_in(const Size& factor) { return exact_div(factor, factor.content()).value_or(factor); }

}  // namespace

void Dim::append(const Size& factor) {
  if (factor.constant() || factors.back() == 1) {
    factors.back() = factors.back() * factor;
  } else {
    factors.push_back(factor);
  }
  if (factors.back() == 0 || factors[0] == 0) factors = {0};
}

Size Dim::size() const { return std::reduce(factors.begin(), factors.end(), Size(1), std::multiplies()); }

int64_t Dim::extent() const {
  Size extent = 1;  // As a Size, it cannot overflow unseen.
  for (const Size& factor : factors) extent = extent * extent_of(factor);
  return extent.range().most;
}

Dim merged(std::span<const Dim> dims) {
  Dim all(1, true);
  for (const Dim& dim : dims) {
    for (const Size& factor : dim.factors) all.append(factor);
    all.is_uniform = all.is_uniform && (dim.is_uniform || dim.extent() == 1);
  }
  return all;
}

Ints extents_of(const Dims& dims) {
  Ints extents;
  for (const Dim& dim : dims) extents.push_back(dim.extent());
  return extents;
}

Dims dims_of(const Ints& shape) {
  Dims dims;
  for (const int64_t size : shape) dims.emplace_back(size);
  return dims;
}

Dims pick(const Dims& dims, const Ints& axes) {
  Dims picked;
  for (const int64_t axis : axes) picked.push_back(dims[axis]);
  return picked;
}

Dims layouts_of(Dims dims) {
  for (Dim& dim : dims) {
    dim.is_uniform = false;
    dim.fill = Dim::Fill::Anything;
  }
  return dims;
}

int64_t State::entry_of(const Size& size) {
  if (size.range().least < INT32_MIN || size.range().most > INT32_MAX) {
    fail(ErrorKind::Exhausted, "the size {} may reach 2^31, which a run-time length may not", to_string(size));
  }
  Sizes& sizes = signature.table;
  if (std::ranges::find(sizes, size) == sizes.end()) sizes.push_back(size);
  return std::ranges::find(sizes, size) - sizes.begin();
}

Ints State::lengths_of(const Dims& dims) {
  Ints lengths;
  int64_t outer = 1;
  for (const Size& factor : merged(dims).factors) {
    const Size length = length_in(factor);
    if (!length.constant()) lengths.insert(lengths.end(), {outer, entry_of(length)});
    outer *= extent_of(factor);
  }
  return lengths;
}

Paddeds Padder::operands(size_t first, size_t count) const {
  Paddeds all;
  for (size_t i = first; i < first + count; ++i) all.push_back(operand(i));
  return all;
}

void Padder::replace_operand(size_t index, Padded x) {
  state.replaced.emplace_back(old.operands[index], std::exchange(state.padded.at(old.operands[index]), std::move(x)));
}

Sizes Padder::sizes(size_t index) const {
  const auto found = index < old.operands.size() ? state.known.find(old.operands[index]) : state.known.end();
  if (found == state.known.end()) {
    fail_at(old, ErrorKind::Unsupported,
            fmt::format("operand {} decides a shape, so it may depend only on sizes and constants", index));
  }
  return found->second;
}

Sizes Padder::sizes(size_t index, std::string_view attribute) const {
  return index < old.operands.size() ? sizes(index) : Sizes(ints(attribute).begin(), ints(attribute).end());
}

Paddeds Padder::again(const Paddeds& inputs, const std::vector<Dims>& results) {
  Values values;
  for (const Padded& input : inputs) values.push_back(input.value);
  std::vector<Type> types = old.types;
  for (size_t i = 0; i < types.size(); ++i) {
    types[i].shape = extents_of(results.at(i));
    types[i].bounds = nullptr;
  }
  Node* made = node(old.op, std::move(values), std::move(types), old.attributes, old.regions);
  check_node(*made);
  Paddeds padded;
  for (const Value result : made->results()) padded.push_back({result, results[result.index]});
  return padded;
}

void Padder::refuse(std::string_view what) const {
  fail_at(old, ErrorKind::Unsupported, fmt::format("{} cannot vary at run time; compile it for fixed sizes", what));
}

void Padder::require(Requirement requirement) {
  const Range truth = requirement.holds.range();
  if (!truth.has(0)) return;
  const std::string place = old.location != nullptr ? to_string(old.location) + ": " : "";
  requirement.message = place + requirement.message;
  if (truth == Range{0, 0}) {
    std::vector<std::string> texts;
    for (const Size& value : requirement.values) texts.push_back(to_string(value));
    throw ImpossibleSizes(fill_in(requirement.message, texts));
  }
  std::vector<Requirement>& all = state.signature.requirements;
  if (std::ranges::find(all, requirement.holds, &Requirement::holds) == all.end()) all.push_back(requirement);
}

void Padder::require_equal(const Size& a, const Size& b) {
  if (a == b) return;
  require({is_equal(a, b), fmt::format("{}: the sizes {{0}} and {{1}} must be equal", info(old.op).name), {a, b}});
}

void Padder::require_at_most(const Size& a, const Size& b) {
  require({1 - is_less(b, a), fmt::format("{}: the size {{0}} must be at most {{1}}", info(old.op).name), {a, b}});
}

Value Padder::value_of(const Size& size, const Ints& shape) {
  if (size.constant()) return splat({DType::I32, shape}, static_cast<double>(size.range().most));
  const int64_t entry = state.entry_of(size);
  return broadcast(reshape(slice_along(state.table, 0, entry, entry + 1), {}), shape, {});
}

Value Padder::clamp_index(Value index, const Size& most) {
  const bool is_wide = bit_width(index.dtype()) >= 32;
  if (!is_wide) index = convert(index, DType::I32);
  const Value highest = convert(value_of(max(most, 0), index.shape()), index.dtype());
  return convert(binary(Op::Minimum, binary(Op::Maximum, index, splat(index.type(), 0)), highest), DType::I32);
}

Value Padder::is_inside(const Dims& dims, const Ints& axes) {
  const Ints shape = extents_of(dims);
  Value all;
  for (const int64_t axis : product(shape) == 0 ? Ints() : axes) {
    int64_t outer = 1;
    for (const Size& factor : dims[axis].factors) {
      if (!factor.constant()) {
        const Size length = length_in(factor);
        const Ints parts = {outer, extent_of(length), shape[axis] / outer / extent_of(length)};
        const Value inside = compare("LT", iota({DType::I32, parts}, 1), value_of(length, parts));
        const Value spread = broadcast(reshape(inside, {shape[axis]}), shape, {axis});
        all = all ? binary(Op::And, all, spread) : spread;
      }
      outer *= extent_of(factor);
    }
  }
  return all;
}

Padded Padder::mask(Padded x, const Ints& axes, Value fill) {
  const Value inside = is_inside(x.dims, axes);
  if (!inside) return x;
  if (x.value.type().quantization) refuse("a size of a quantised tensor");
  x.value = select(inside, x.value, broadcast(convert(fill, x.dtype()), x.value.shape(), {}));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    x.dims[axis].fill = Dim::Fill::Anything;
    if (contains(axes, axis)) x.dims[axis].is_uniform = false;
  }
  return x;
}

Padded Padder::mask_with_zeros(Padded x, const Ints& axes) {
  // What is known along one axis says nothing of where its padding crosses another's.
  if (axes.size() == 1 && x.dims[axes[0]].fill == Dim::Fill::Zero) return x;
  return mask(x, axes, zero_of(x.value));
}

Value Padder::zero_of(Value x) { return constant(Literal::splat(x.type().with_shape({}), 0)); }

Padded Padder::fence(Padded x, int64_t axis) {
  if (!x.is_costly || x.dims[axis].is_static() || x.value.type().quantization) return x;
  return {op(Op::Materialize, {x.value}, x.value.type(), {{std::string(kLengths), state.lengths_of(x.dims)}}),
          layouts_of(x.dims)};
}

Padded Padder::conform(Padded x, int64_t axis, const Dim& layout) {
  const Dim dim = x.dims[axis];
  if (dim.factors == layout.factors) return x;
  require_equal(dim.size(), layout.size());
  if (dim.is_uniform && dim.extent() > 0) {
    Ints shape = x.value.shape();
    shape[axis] = layout.extent();
    x.value = broadcast(slice_along(x.value, axis, 0, 1), shape, sequence(x.rank()));
  } else if (dim.extent() == 0 || layout.extent() == 0 || (dim.factors.size() == 1 && layout.factors.size() == 1)) {
    x.value = resize(x.value, axis, layout.extent());
  } else {
    x = fence(x, axis);
    x.value = relayout(x.value, axis, dim, layout);
  }
  x.dims[axis].factors = layout.factors;
  x.dims[axis].fill = Dim::Fill::Anything;
  return x;
}

Padded Padder::conform(Padded x, const Dims& layouts) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = conform(std::move(x), axis, layouts[axis]);
  return x;
}

namespace {

// Whether the tensor with `b` should keep its layout, and the one with `a` take it.
bool yields(const Dim& a, const Dim& b) {
  if (a.is_static() || b.is_static()) return b.is_static();
  return a.is_uniform != b.is_uniform ? a.is_uniform : a.factors.size() < b.factors.size();
}

}  // namespace

void Padder::unify(Padded& a, int64_t a_axis, Padded& b, int64_t b_axis) {
  if (yields(a.dims[a_axis], b.dims[b_axis])) a = conform(a, a_axis, b.dims[b_axis]);
  b = conform(b, b_axis, a.dims[a_axis]);
}

Dims Padder::unify(Paddeds& tensors, int64_t except) {
  Dims dims = layouts_of(tensors[0].dims);
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    if (axis == except) continue;
    Dim best = tensors[0].dims[axis];
    for (const Padded& x : tensors) best = yields(best, x.dims[axis]) ? x.dims[axis] : best;
    dims[axis].factors = best.factors;
    dims[axis].is_uniform = std::ranges::all_of(tensors, [&](const Padded& x) { return x.dims[axis].is_uniform; });
    for (Padded& x : tensors) x = conform(std::move(x), axis, best);
  }
  return dims;
}

Value Padder::resize(Value x, int64_t axis, int64_t extent) { return window(x, axis, 0, extent); }

Value Padder::window(Value x, int64_t axis, const Size& start, int64_t extent, Value fill) {
  return window(x, axis, start.constant() ? Value() : value_of(start), start.range(), extent, fill);
}

Value Padder::window(Value x, int64_t axis, Value start, Range range, int64_t extent, Value fill) {
  Ints low(x.shape().size(), 0);
  Ints high = low;
  low[axis] = std::max<int64_t>(-range.least, 0);
  high[axis] = std::max<int64_t>(range.most + extent - x.shape()[axis], 0);
  if (low[axis] + high[axis] > 0) x = pad(x, fill ? fill : zero_of(x), low, high);
  if (range.least == range.most) return slice_along(x, axis, range.least + low[axis], range.least + low[axis] + extent);
  Ints shape = x.shape();
  shape[axis] = extent;
  return dynamic_slice(x, starts_along(x, axis, binary(Op::Add, start, value_of(low[axis]))), shape);
}

Values Padder::starts_along(Value x, int64_t axis, Value start) {
  Values starts(x.shape().size(), value_of(0));
  starts[axis] = start;
  return starts;
}

// Factors that both layouts start or end with stay as they are, so that the gather moves whole rows.
Value Padder::relayout(Value x, int64_t axis, const Dim& from, const Dim& to) {
  Sizes source = from.factors;
  Sizes target = to.factors;
  const int64_t shared = std::gcd(source.back().content(), target.back().content());
  for (Sizes* factors : {&source, &target}) factors->back() = exact_div(factors->back(), shared).value_or(0);
  int64_t outer = product(Ints(x.shape().begin(), x.shape().begin() + axis));
  while (source.size() > 1 && target.size() > 1 && source[0] == target[0]) {
    outer *= extent_of(source[0]);
    for (Sizes* factors : {&source, &target}) factors->erase(factors->begin());
  }
  const auto room = [](const Sizes& factors) {
    return std::transform_reduce(factors.begin(), factors.end(), int64_t{1}, std::multiplies(), extent_of);
  };
  if (std::max(room(source), room(target)) > INT32_MAX) refuse("the size of so large a reshape");
  Ints shape = x.shape();
  shape[axis] = to.extent();
  if (product(shape) == 0) return resize(x, axis, to.extent());

  // Each place of the target has a number among the elements that count, and so a place in the source.
  const Ints line = {room(target)};
  const auto recount = [&](Value number, const Sizes& radices, const Sizes& new_radices) {
    Value result = value_of(0, line);
    Size weight = 1;
    for (size_t i = radices.size(); i-- > 0;) {
      const Value radix = value_of(max(radices[i], 1), line);
      const Value digit = i == 0 ? number : binary(Op::Remainder, number, radix);
      result = binary(Op::Add, result, binary(Op::Multiply, digit, value_of(weight, line)));
      number = binary(Op::Divide, number, radix);
      weight = weight * new_radices[i];
    }
    return result;
  };
  const auto extents = [](Sizes factors) {
    for (Size& factor : factors) factor = extent_of(factor);
    return factors;
  };
  const Value places = recount(recount(iota({DType::I32, line}, 0), extents(target), target), source, extents(source));

  const int64_t inner = x.type().size() / outer / room(source);
  const Value rows =
      op(Op::Gather, {reshape(x, {outer, room(source), inner}), places}, x.type().with_shape({outer, line[0], inner}),
         {{"offset_dims", Ints{0, 2}},
          {"collapsed_slice_dims", Ints{1}},
          {"operand_batching_dims", Ints()},
          {"start_indices_batching_dims", Ints()},
          {"start_index_map", Ints{1}},
          {"index_vector_dim", int64_t{1}},
          {"slice_sizes", Ints{outer, 1, inner}}});
  return reshape(rows, shape);
}

}  // namespace canter::pad
