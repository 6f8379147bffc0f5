#include "compiler/graph/spmd/exchanges.h"

#include <fmt/format.h>

#include "abi/device_routines.h"
#include "compiler/graph/ir/dimensions.h"

namespace canter::spmd {
namespace {

// Up to here, it is quicker for every device to do all of a reduction than to exchange twice.
constexpr int64_t kLargestReducedByAll = 64 << 10;

int64_t size_of(const Groups& groups) { return std::ssize(groups[0]); }

Ints with_first(int64_t size, const Ints& shape) { return concatenated({size}, shape); }

Value zeros_like(Builder& builder, Value x) { return builder.splat(x.type(), 0); }

// Moves the first dimension to just before what was dimension `place` of the rest, and merges the two.
Value merge_first_into(Builder& builder, Value stack, int64_t place) {
  Ints order = shifted(sequence(stack.type().rank() - 1), 1);
  order.insert(order.begin() + place, 0);
  Ints shape(stack.shape().begin() + 1, stack.shape().end());
  shape[place] *= stack.shape()[0];
  return builder.reshape(builder.transpose(stack, std::move(order)), std::move(shape));
}

// Each device's part of every operand, along a new first dimension.
Value scatter_parts(Builder& builder, Value x, int64_t dimension, const Groups& groups) {
  Ints part = x.shape();
  part[dimension] /= size_of(groups);
  if (dimension > 0) {
    Ints shape = part;
    shape.insert(shape.begin() + dimension, size_of(groups));
    x = builder.transpose(builder.reshape(x, shape),
                          with_first(dimension, other_dimensions(std::ssize(shape), {dimension})));
  }
  return Exchanges::receive(builder, routine_name::kAllToAll, x, groups, with_first(size_of(groups), part));
}

}  // namespace

Combine combine_with(Op op) {
  return {[op](Builder& builder, Value a, Value b) { return builder.binary(op, a, b); }, true};
}

Exchanges::Exchanges(Module& module) : module_(module) {}

void Exchanges::finish() {
  std::vector<Node*>& nodes = module_.functions[0].body.nodes;
  nodes.insert(nodes.begin(), prologue_.nodes.begin(), prologue_.nodes.end());
}

Value Exchanges::per_device(Builder& builder, const Ints& table) {
  const Type scalar(DType::I32, {});
  if (std::ranges::count(table, table[0]) == std::ssize(table))
    return builder.splat(scalar, static_cast<double>(table[0]));
  if (!device_) {
    device_ = Builder(module_, prologue_)
                  .op(Op::CustomCall, {}, scalar,
                      {{"call_target_name", std::string(routine_name::kDeviceNumber)}, {"config", std::string()}});
  }
  const Value entries = builder.constant(Literal::from_integers(Type(DType::I32, {std::ssize(table)}), table));
  return builder.reshape(builder.dynamic_slice(entries, {device_}, {1}), {});
}

Value Exchanges::keep_on(Builder& builder, Value x, const Ints& table) {
  return builder.select(builder.convert(per_device(builder, table), DType::Bool), x, zeros_like(builder, x));
}

Value Exchanges::receive(Builder& builder, std::string_view name, Value x, const Groups& groups, const Ints& shape) {
  const Type type = x.type().with_shape(shape);
  if (type.size() == 0) return builder.splat(type, 0);
  std::string config = std::to_string(size_of(groups));
  bool alone = size_of(groups) == 1;
  for (size_t device = 0; device < groups.size(); ++device) {
    config += fmt::format(" {}", fmt::join(groups[device], " "));
    alone &= groups[device][0] == device;
  }
  if (alone) return builder.reshape(x, shape);
  return builder.op(Op::CustomCall, {x}, type,
                    {{"call_target_name", std::string(name)}, {"config", std::move(config)}});
}

Value Exchanges::all_gather(Builder& builder, std::string_view name, Value x, int64_t dimension, const Groups& groups) {
  if (dimension > 0) {
    return merge_first_into(builder, receive(builder, name, x, groups, with_first(size_of(groups), x.shape())),
                            dimension);
  }
  Ints shape = x.shape();
  shape[0] *= size_of(groups);
  return receive(builder, name, x, groups, shape);
}

Value Exchanges::all_to_all(Builder& builder, Value x, int64_t split, int64_t joined, const Groups& groups) {
  return merge_first_into(builder, scatter_parts(builder, x, split, groups), joined);
}

Value Exchanges::fold(Builder& builder, Value stack, const Groups& groups, const Combine& combine) {
  // Narrow floats are rounded once, as they are in a reduction on one device.
  const DType working = combine.is_plain && is_narrow_float(stack.dtype()) ? DType::F32 : stack.dtype();
  const Ints shape(stack.shape().begin() + 1, stack.shape().end());
  const auto row = [&](int64_t i) {
    const Value own = builder.reshape(builder.slice_along(stack, 0, i, i + 1), shape);
    return builder.convert(own, working);
  };
  Value total = row(0);
  for (int64_t i = 1; i < size_of(groups); ++i) {
    Ints present;
    for (const Ints& group : groups) present.push_back(group[i] >= 0 ? 1 : 0);
    const Value next = combine.apply(builder, total, row(i));
    total = contains(present, 0)
                ? builder.select(builder.convert(per_device(builder, present), DType::Bool), next, total)
                : next;
  }
  return builder.convert(total, stack.dtype());
}

Value Exchanges::reduce_scatter(Builder& builder, Value x, int64_t dimension, const Groups& groups,
                                const Combine& combine) {
  return fold(builder, scatter_parts(builder, x, dimension, groups), groups, combine);
}

Value Exchanges::all_reduce(Builder& builder, Value x, const Groups& groups, const Combine& combine) {
  const int64_t count = size_of(groups);
  const bool is_ragged = std::ranges::any_of(groups, [](const Ints& group) { return group.back() < 0; });
  if (is_ragged || count == 1 || x.type().bytes() <= kLargestReducedByAll) {
    const Value stack = receive(builder, routine_name::kAllGather, x, groups, with_first(count, x.shape()));
    return fold(builder, stack, groups, combine);
  }
  const int64_t size = x.type().size();
  const int64_t part = (size + count - 1) / count;
  const bool is_even = part * count == size;
  const Value zero = builder.splat(x.type().with_shape({}), 0);
  const Value padded = is_even ? x : builder.pad(builder.reshape(x, {size}), zero, {0}, {part * count - size});
  const Value own =
      fold(builder, receive(builder, routine_name::kAllToAll, padded, groups, {count, part}), groups, combine);
  const Value all = receive(builder, routine_name::kAllGather, own, groups, padded.shape());
  return is_even ? all : builder.reshape(builder.slice_along(all, 0, 0, size), x.shape());
}

}  // namespace canter::spmd
