// Sorting. Known orders become unsigned keys for the sort routine, and any other a network of ordinary ops.
#include <algorithm>
#include <bit>

#include "abi/routines.h"
#include "compiler/graph/legalize/expr.h"
#include "compiler/graph/legalize/library/comparator.h"
#include "compiler/graph/legalize/library/lowerings.h"

namespace canter::library {
namespace {

using expr::Expr;

// Exchanges `dimension` with the last one. Doing it again undoes it.
Values swap_with_last(Builder& builder, Values values, int64_t dimension) {
  for (Value& x : values) {
    Ints order = sequence(x.type().rank());
    std::swap(order[dimension], order.back());
    const bool counts_along = x.node->op == Op::Iota && x.node->attributes.integer("iota_dimension") == dimension;
    x = builder.transpose(x, order);
    if (counts_along) x = builder.iota(x.type(), x.type().rank() - 1);
  }
  return values;
}

// Applies `comparator` elementwise, but gives its value `result`.
Value map_comparator(Builder& builder, Region comparator, Value result, const Values& first, const Values& second) {
  Values operands;
  for (size_t i = 0; i < first.size(); ++i) operands.insert(operands.end(), {first[i], second[i]});
  comparator.results = {result};
  std::vector<Region> body = {
      builder.region(types_of(comparator.parameters),
                     [&](Builder& inner, const Values& scalars) { return inner.inline_region(comparator, scalars); })};
  return builder
      .node(Op::Map, operands, {Type(result.dtype(), first[0].shape())},
            {{"dimensions", sequence(first[0].type().rank())}}, std::move(body))
      ->result();
}

// An unsigned integer whose ascending order is the key's.
Value unsigned_key(Builder& builder, Value value, const SortKey& order) {
  Expr x(builder, value);
  if (is_float(x.dtype()) && bit_width(x.dtype()) < 16) {
    // Some of these formats have one NaN, and its sign bit is set.
    const Expr wide = x.to(DType::F32);
    x = select(is_nan(wide), wide.bits(0x7FC00000), wide);
  }
  if (bit_width(x.dtype()) < 8) x = x.to(is_signed(x.dtype()) ? DType::I8 : DType::U8);
  const int width = bit_width(x.dtype());
  if (is_float(x.dtype()) && !order.total_order) x = select(x == 0, x.like(0), x);
  Expr key = x.bitcast(unsigned_type(width));
  const Expr sign = key.bits(uint64_t{1} << (width - 1));
  if (is_signed(x.dtype())) key = key ^ sign;
  if (is_float(x.dtype())) key = select(key >= sign, ~key, key | sign);
  return (order.descending ? ~key : key).value();
}

// Joins neighbouring keys into as few words as the routine can take.
Values pack_keys(Builder& builder, const Values& keys) {
  Values words;
  for (size_t first = 0; first < keys.size();) {
    size_t end = first;
    int bits = 0;
    while (end < keys.size() && bits + bit_width(keys[end].dtype()) <= 64) bits += bit_width(keys[end++].dtype());
    const DType word_type = bits <= 32 ? DType::U32 : DType::U64;
    Expr word = Expr(builder, keys[first]).to(word_type);
    while (++first < end) word = (word << bit_width(keys[first].dtype())) | Expr(builder, keys[first]).to(word_type);
    words.push_back(word.value());
  }
  return words;
}

bool is_position(Value x) {
  return x.node->op == Op::Iota && x.node->attributes.integer("iota_dimension") == x.type().rank() - 1 &&
         is_integer(x.dtype());
}

// The first `count` of each row of `values`, in the order of `key`.
Values sort_by_word(Builder& builder, Value key, const Values& values, int64_t count) {
  if (key.shape().back() > INT32_MAX) {
    fail(ErrorKind::Exhausted, "{}: cannot sort rows of more than {} elements", to_string(builder.location()),
         INT32_MAX);
  }
  Ints shape = key.shape();
  shape.back() = count;
  Values operands = {key};
  std::vector<Type> types;
  std::string config;
  for (const Value x : values) {
    config += is_position(x) ? 'i' : 'v';
    if (!is_position(x)) operands.push_back(is_packed(x.dtype()) ? builder.convert(x, DType::I8) : x);
    types.emplace_back(is_position(x) ? DType::I32 : operands.back().dtype(), shape);
  }
  Values results = call_routine(builder, routine_name::kSort, config, operands, types);
  for (size_t i = 0; i < values.size(); ++i) results[i] = builder.convert(results[i], values[i].dtype());
  return results;
}

// Stable sorts by each word in turn, from the least significant.
Values sort_by_keys(Builder& builder, const Values& keys, Values values, int64_t count) {
  const Values words = pack_keys(builder, keys);
  const int64_t length = values[0].shape().back();
  values.insert(values.end(), words.begin(), words.end());
  for (size_t left = words.size(); left > 0; --left) {
    const Value word = values.back();
    values.pop_back();
    values = sort_by_word(builder, word, values, left == 1 ? count : length);
  }
  return values;
}

// x[..., places]
Value take_last(Builder& builder, Value x, Value places) {
  const int64_t last = x.type().rank() - 1;
  Ints sizes = x.shape();
  sizes.back() = 1;
  return builder.op(Op::Gather, {x, places}, x.type(),
                    {{"offset_dims", sequence(last)},
                     {"collapsed_slice_dims", Ints{last}},
                     {"operand_batching_dims", Ints{}},
                     {"start_indices_batching_dims", Ints{}},
                     {"start_index_map", Ints{last}},
                     {"index_vector_dim", int64_t{1}},
                     {"slice_sizes", sizes}});
}

// One stage of the network: each element meets the one whose place differs by `mask`. The last of `state` holds the
// places that the elements started in, which break ties.
Values exchange(Builder& builder, const Region& comparator, const Values& state, Value mask) {
  const Ints& shape = state[0].shape();
  const int64_t length = shape.back();
  const auto spread = [&](Expr row) {
    return Expr(builder, builder.broadcast(row.value(), shape, {std::ssize(shape) - 1}));
  };
  const Expr place(builder, builder.iota(Type(DType::I32, {length}), 0));
  const Expr opposite = place ^ Expr(builder, builder.broadcast(mask, {length}, {}));
  const Expr partner = select(opposite < static_cast<double>(length), opposite, place);
  const Value is_lower = spread(place < partner).value();

  Values others;
  Values lower;
  Values upper;
  for (const Value x : state) {
    others.push_back(take_last(builder, x, partner.value()));
    lower.push_back(builder.select(is_lower, x, others.back()));
    upper.push_back(builder.select(is_lower, others.back(), x));
  }
  const Expr started_before = Expr(builder, upper.back()) < Expr(builder, lower.back());
  lower.pop_back();
  upper.pop_back();
  const Expr before(builder, map_comparator(builder, comparator, comparator.results[0], upper, lower));
  const Expr after(builder, map_comparator(builder, comparator, comparator.results[0], lower, upper));
  const Value swap = select(before ^ after, before, started_before).value();
  for (size_t i = 0; i < state.size(); ++i) others[i] = builder.select(swap, others[i], state[i]);
  return others;
}

// A bitonic network whose exchanges all point one way, so that places past the end can be left out.
Values sort_by_network(Builder& builder, const Region& comparator, Values values, int64_t count) {
  const Ints shape = values[0].shape();
  Ints masks;
  for (int64_t run = 1; run < shape.back(); run *= 2) {
    masks.push_back(2 * run - 1);
    for (int64_t distance = run / 2; distance > 0; distance /= 2) masks.push_back(distance);
  }
  const Value table = builder.constant(Literal::from_integers(Type(DType::I32, {std::ssize(masks)}), masks));
  const int64_t last = std::ssize(shape) - 1;
  values.push_back(builder.iota(Type(DType::I32, shape), last));
  values = builder.for_loop(std::ssize(masks), values, [&](Builder& inner, Value stage, const Values& state) {
    return exchange(inner, comparator, state, inner.reshape(inner.dynamic_slice(table, {stage}, {1}), {}));
  });
  values.pop_back();
  for (Value& x : values) x = builder.slice_along(x, last, 0, count);
  return values;
}

// The first `count` along `dimension` of `operands`, sorted.
Values sort(Builder& builder, const Region& comparator, Values operands, int64_t dimension, int64_t count) {
  if (operands[0].type().size() == 0 || operands[0].shape()[dimension] == 1 || count == 0) {
    for (Value& x : operands) x = builder.slice_along(x, dimension, 0, count);
    return operands;
  }
  const Values rows = swap_with_last(builder, operands, dimension);
  Values keys;
  for (const SortKey& key : find_sort_keys(comparator)) {
    keys.push_back(unsigned_key(builder, map_comparator(builder, comparator, key.value, rows, rows), key));
  }
  const Values sorted =
      keys.empty() ? sort_by_network(builder, comparator, rows, count) : sort_by_keys(builder, keys, rows, count);
  return swap_with_last(builder, sorted, dimension);
}

}  // namespace

Values lower_sort(Builder& builder, const Node& node) {
  int64_t dimension = node.attributes.find("dimension") != nullptr ? node.attributes.integer("dimension") : -1;
  if (dimension < 0) dimension += node.type().rank();
  return sort(builder, node.regions[0], node.operands, dimension, node.type().shape[dimension]);
}

Values lower_top_k(Builder& builder, const Node& node) {
  if (node.type().size() == 0) return {builder.splat(node.types[0], 0), builder.splat(node.types[1], 0)};
  const Value x = node.operands[0];
  const Value places = builder.iota(Type(node.types[1].dtype, x.shape()), x.type().rank() - 1);
  Values keys = is_complex(x.dtype()) ? Values{builder.unary(Op::Real, x), builder.unary(Op::Imag, x)} : Values{x};
  for (Value& key : keys) key = unsigned_key(builder, key, {.descending = true, .total_order = true});
  return sort_by_keys(builder, keys, {x, places}, node.type().shape.back());
}

// The exact answer is the best approximation, and costs no more here.
Values lower_approximate_top_k(Builder& builder, const Node& node) {
  const auto check = [&](bool holds) {
    if (!holds) fail_at(node, ErrorKind::Invalid, "ApproxTopK's operands, comparator and results do not fit together");
  };
  const size_t count = node.types.size();
  const Attributes* config = backend_dictionary(node);
  check(config != nullptr && count > 0 && node.operands.size() == 2 * count && node.regions.size() == 1);
  const Region& comparator = node.regions[0];
  const Values operands(node.operands.begin(), node.operands.begin() + std::ssize(node.types));
  const int64_t dimension = config->integer("reduction_dim");
  Ints shape = operands[0].shape();
  check(dimension >= 0 && dimension < std::min<int64_t>(std::ssize(shape), node.type().rank()) &&
        node.type().shape[dimension] <= shape[dimension] && comparator.parameters.size() == 2 * count &&
        types_of(comparator.results) == std::vector{Type(DType::Bool, {})});
  shape[dimension] = node.type().shape[dimension];
  for (size_t i = 0; i < 2 * count; ++i) {
    const Value x = operands[i / 2];
    check(x.shape() == operands[0].shape() && node.types[i / 2] == Type(x.dtype(), shape) &&
          comparator.parameters[i].type() == Type(x.dtype(), {}));
  }
  return sort(builder, comparator, operands, dimension, shape[dimension]);
}

}  // namespace canter::library
