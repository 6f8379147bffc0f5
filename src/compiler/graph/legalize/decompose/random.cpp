// The counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "compiler/graph/legalize/decompose/decompose.h"
#include "compiler/graph/legalize/expr.h"

namespace canter {
namespace {

using expr::Expr;

Expr low_half(Expr x) { return x.to(DType::U32); }
Expr high_half(Expr x) { return (x >> 32).to(DType::U32); }
Expr join_halves(Expr low, Expr high) { return low.to(DType::U64) | high.to(DType::U64) << 32; }

Expr spread(Expr scalar, int64_t count) {
  return {scalar.builder(), scalar.builder().broadcast(scalar.value(), {count}, {})};
}

Expr count_from(Expr start, int64_t count) {
  return spread(start, count) + Expr(start.builder(), start.builder().iota(Type(DType::U64, {count}), 0));
}

// Takes `run` elements from each list in turn.
Value interleave(const std::vector<Expr>& lists, int64_t run) {
  Builder& builder = lists[0].builder();
  const int64_t size = lists[0].value().type().size();
  Values rows;
  for (Expr list : lists) rows.push_back(builder.reshape(list.value(), {size / run, run}));
  return builder.reshape(builder.concatenate(rows, 1), {size * std::ssize(lists)});
}

std::array<Expr, 2> threefry(Expr key, Expr counter) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::array<Expr, 3> keys = {low_half(key), high_half(key), low_half(key) ^ high_half(key) ^ 0x1BD11BDA};
  Expr x = low_half(counter) + keys[0];
  Expr y = high_half(counter) + keys[1];
  for (int group = 1; group <= 5; ++group) {
    for (int round = 0; round < 4; ++round) {
      const int rotation = kRotations[(4 * (group - 1) + round) % 8];
      x = x + y;
      y = (y << rotation | y >> (32 - rotation)) ^ x;
    }
    x = x + keys[group % 3];
    y = y + keys[(group + 1) % 3] + group;
  }
  return {x, y};
}

std::vector<Expr> philox(Expr key, Expr counter_low, Expr counter_high) {
  std::vector<Expr> x = {low_half(counter_low), high_half(counter_low), low_half(counter_high),
                         high_half(counter_high)};
  Expr key_low = low_half(key);
  Expr key_high = high_half(key);
  for (int round = 0; round < 10; ++round) {
    const Expr first = x[0].to(DType::U64) * 0xD2511F53;
    const Expr second = x[2].to(DType::U64) * 0xCD9E8D57;
    x = {high_half(second) ^ x[1] ^ key_low, low_half(second), high_half(first) ^ x[3] ^ key_high, low_half(first)};
    key_low = key_low + 0x9E3779B9;
    key_high = key_high + 0xBB67AE85;
  }
  return x;
}

// Each generator draws u64 elements if `wide` and otherwise u32, and advances its counter.
Value draw_threefry(Expr key, Expr& counter, const Ints& shape, bool wide) {
  Builder& builder = key.builder();
  // Two 32-bit words lie side by side along the first even dimension, or else along the longest.
  Ints padded = shape.empty() ? Ints{1} : shape;
  auto paired = std::ranges::find_if(padded, [](int64_t size) { return size % 2 == 0; });
  if (paired == padded.end()) paired = std::ranges::max_element(padded);
  const int64_t length = *paired;
  if (!wide) *paired += length % 2;
  const int64_t count = product(padded) / (wide ? 1 : 2);
  const auto [x, y] = threefry(spread(key, count), count_from(counter, count));
  counter = counter + counter.bits(count);
  if (wide) return builder.reshape(join_halves(x, y).value(), shape);
  const int64_t run = std::max<int64_t>(product(Ints(paired + 1, padded.end())), 1);
  const Value words = builder.reshape(interleave({x, y}, run), padded);
  return builder.reshape(builder.slice_along(words, paired - padded.begin(), 0, length), shape);
}

Value draw_philox(Expr key, Expr& low, Expr& high, const Ints& shape, bool wide) {
  Builder& builder = key.builder();
  const int64_t size = product(shape);
  const int64_t count = wide ? (size + 1) / 2 : (size + 3) / 4;
  const Expr lows = count_from(low, count);
  const Expr highs = spread(high, count) + (lows < spread(low, count)).to(DType::U64);
  std::vector<Expr> words = philox(spread(key, count), lows, highs);
  if (wide) words = {join_halves(words[0], words[1]), join_halves(words[2], words[3])};
  const Expr next = low + low.bits(count);
  high = high + (next < low).to(DType::U64);
  low = next;
  return builder.reshape(builder.slice_along(interleave(words, 1), 0, 0, size), shape);
}

// In [0, 1), with the bits that a float of type `dtype` can hold.
Expr unit_interval(Expr bits, DType dtype, DType work) {
  const int precision = info(dtype).mantissa_bits + 1;
  return (bits >> (64 - precision)).to(work) * std::ldexp(1, -precision);
}

bool draws(const Region& region) {
  bool found = false;
  walk(region, [&](const Node& node) { found |= node.op == Op::Rng; });
  return found;
}

// `trip` is null outside all loops.
void number_trips(Module& module, Region& region, Value trip) {
  constexpr uint64_t kSpread = 0x9E3779B97F4A7C15;  // Starts an inner loop's numbers far from those of its other runs.
  const Type counter(DType::U64, {});
  Builder builder(module, region);
  for (Node* node : std::exchange(region.nodes, {})) {
    if (node->op == Op::Rng && trip) node->operands.push_back(trip);
    if (node->op == Op::While && std::ranges::any_of(node->regions, draws)) {
      const Expr outer(builder, trip ? trip : builder.splat(counter, 0));
      node->operands.push_back(((outer + 1) * outer.bits(kSpread)).value());
      node->types.push_back(counter);
      for (Region& inner : node->regions) number_trips(module, inner, Builder(module, inner).parameter(counter));
      Region& body = node->regions[1];
      Builder at_end(module, body);
      body.results.push_back((Expr(at_end, body.parameters.back()) + 1).value());
    } else if (node->op != Op::While) {
      for (Region& inner : node->regions) number_trips(module, inner, trip);
    }
    region.nodes.push_back(node);
  }
}

}  // namespace

void number_trips_for_rng(Module& module) {
  if (Region& body = module.functions[0].body; draws(body)) number_trips(module, body, {});
}

Values decompose_rng_bit_generator(Builder& builder, const Node& node) {
  const Type& state_type = node.operands[0].type();
  const bool use_threefry = node.attributes.text("rng_algorithm") == "THREE_FRY";
  const int64_t words = state_type.bytes() / 8;
  const int per_word = 64 / bit_width(state_type.dtype);
  if (per_word > 8 || state_type.bytes() % 8 != 0 || words < 2 || words > 3) {
    fail_at(node, ErrorKind::Unsupported,
            "the state must hold two or three 64-bit words, found " + to_string(state_type));
  }
  const Value packed = builder.reshape(node.operands[0], per_word == 1 ? Ints{words} : Ints{words, per_word});
  const Value flat = builder.bitcast(packed, DType::U64);
  std::vector<Expr> state;
  for (int64_t i = 0; i < words; ++i)
    state.emplace_back(builder, builder.reshape(builder.slice_along(flat, 0, i, i + 1), {}));

  const Type& type = node.types[1];
  const int width = bit_width(type.dtype);
  if (width == 1 || width == 6) fail_at(node, ErrorKind::Unsupported, "it cannot make a " + to_string(type));
  Expr high = words == 3 ? state[2] : state[0];  // A short state lends its key as the counter's high half.
  const Value bits = use_threefry ? draw_threefry(state[0], state[1], type.shape, width == 64)
                                  : draw_philox(state[0], state[1], high, type.shape, width == 64);
  if (words == 3) state[2] = high;

  Values parts;
  for (Expr word : state) parts.push_back(builder.reshape(word.value(), {1}));
  return {builder.reshape(builder.bitcast(builder.concatenate(parts, 0), state_type.dtype), state_type.shape),
          builder.bitcast(builder.convert(bits, unsigned_type(width)), type.dtype)};
}

Value decompose_rng(Builder& builder, const Node& node) {
  const Type& type = node.type();
  const Expr key(builder, builder.splat(Type(DType::U64, {}), node.id));
  Expr low = key.like(0);
  Expr high = node.operands.size() > 3 ? Expr(builder, node.operands[3]) : low;
  const auto draw = [&] { return Expr(builder, draw_philox(key, low, high, type.shape, true)); };
  const DType work = !is_float(type.dtype) ? DType::U64 : type.dtype == DType::F64 ? DType::F64 : DType::F32;
  const Expr a(builder, builder.broadcast(builder.convert(node.operands[0], work), type.shape, {}));
  const Expr b(builder, builder.broadcast(builder.convert(node.operands[1], work), type.shape, {}));
  if (work == DType::U64) return (a + apply(Op::Remainder, draw(), max(b - a, 1))).to(type.dtype).value();
  if (node.attributes.text("rng_distribution") == "UNIFORM") {
    const Expr x = (a + (b - a) * unit_interval(draw(), type.dtype, work)).to(type.dtype);
    return select(x < b.to(type.dtype), x, a.to(type.dtype)).value();  // Rounding may reach the upper bound.
  }
  const Expr radius = sqrt(-2 * log1p(-unit_interval(draw(), work, work)));
  return (a + b * radius * cos(2 * std::numbers::pi * unit_interval(draw(), work, work))).to(type.dtype).value();
}

}  // namespace canter
