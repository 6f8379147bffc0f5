// Random loops and branches.
#include <algorithm>

#include "testing/random/generator.h"

namespace canter::random {
namespace {

constexpr int kDeepest = 2;

std::vector<Item> choose_carries(Generator& g) {
  std::vector<Item> carries;
  for (int64_t count = g.between(1, 3); count > 0; --count) {
    carries.push_back(g.tamed(g.precise()));
    carries.back().bound = kSmall;
    if (!g.one_in(3)) continue;
    carries.push_back(g.tamed(g.like(carries.back(), carries.back().shape())));  // So that the two may change places.
    carries.back().bound = kSmall;
  }
  return carries;
}

// Writes row `counter` of `carry` from another of its rows, or from anything else.
Value update_row(Generator& g, const Item& carry, Value counter) {
  Builder& b = g.builder();
  const int64_t dimension = g.one_in(3) ? g.between(0, carry.rank() - 1) : 0;
  Ints sizes = carry.shape();
  sizes[dimension] = std::min(sizes[dimension], g.choose<int64_t>({1, 1, 2}));
  Values start(carry.rank(), b.splat(counter.type(), 0));
  start[dimension] = b.binary(Op::Add, counter, b.splat(counter.type(), static_cast<double>(g.between(-1, 1))));
  g.add(carry.with(b.dynamic_slice(carry.value, start, sizes)));
  if (g.one_in(2)) add_elementwise(g);
  start[dimension] = counter;
  const Value updated = b.dynamic_update_slice(carry.value, g.tamed(g.like(carry, sizes)).value, start);
  if (!g.one_in(4)) return updated;
  const Value wanted = b.compare("NE", counter, b.splat(counter.type(), 1));
  return b.select(b.broadcast(wanted, carry.shape(), {}), updated, carry.value);
}

// Adds a few steps and gives a new value for each carry.
Values next_carries(Generator& g, const std::vector<Item>& carries, Value counter) {
  for (const Item& carry : carries) g.add(carry);
  for (int64_t steps = g.between(0, 3); steps > 0; --steps) g.step();
  Values results;
  for (const Item& carry : carries) {
    if (carry.rank() > 0 && g.one_in(3)) {
      results.push_back(update_row(g, carry, counter));
      continue;
    }
    const auto newest = std::find_if(g.items().rbegin(), g.items().rend(), [&](const Item& item) {
      return item.type() == carry.type() && item.grade == carry.grade;
    });
    results.push_back(g.tamed(g.one_in(3) ? g.like(carry, carry.shape()) : *newest).value);
  }
  return results;
}

}  // namespace

void add_loop(Generator& g) {
  if (g.depth() >= kDeepest) return;
  std::vector<Item> carries = choose_carries(g);
  Values initial;
  for (const Item& carry : carries) initial.push_back(carry.value);
  const int64_t trips = g.between(1, g.elements() > 1000 ? 3 : 6);
  const Value hidden = g.indices({}, trips, DType::I32);
  const Values results = g.builder().for_loop(trips, initial, [&](Builder& body, Value counter, const Values& state) {
    for (size_t i = 0; i < carries.size(); ++i) carries[i].value = state[i];
    return g.inside(body, [&] {
      g.add({counter});
      return next_carries(g, carries, counter);
    });
  });
  if (g.one_in(2)) {
    // Hide the trip count, which may then be zero.
    Node& loop = *results[0].node;
    loop.regions[0] = g.builder().region(loop.types, [&](Builder& b, const Values& state) {
      const Value limit = b.binary(Op::Minimum, hidden, b.splat(hidden.type(), static_cast<double>(trips)));
      return Values{b.compare("LT", state[0], limit)};
    });
  }
  for (size_t i = 0; i < carries.size(); ++i) g.add(carries[i].with(results[i]));
}

void add_case(Generator& g) {
  if (g.depth() >= kDeepest) return;
  const std::vector<Item> carries = choose_carries(g);
  std::vector<Region> branches(g.between(1, 3));
  const Value index = g.indices({}, std::ssize(branches) - 1, DType::I32);
  for (Region& branch : branches) {
    branch = g.builder().region({}, [&](Builder& body, const Values& /*parameters*/) {
      return g.inside(body, [&] { return next_carries(g, carries, index); });
    });
  }
  const std::vector<Type> types = types_of(branches[0].results);
  Node* node = g.builder().node(Op::Case, {index}, types, {}, std::move(branches));
  for (int i = 0; i < std::ssize(carries); ++i) g.add(carries[i].with(node->result(i)));
}

}  // namespace canter::random
