// The index simplifier against plain integer arithmetic.
#include "compiler/kernel/index.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <random>

#include "compiler/kernel/traverse.h"

namespace canter::kernel {
namespace {

using Point = std::array<int64_t, 3>;

// An expression, and what it should come to.
struct Sample {
  Expr expr;
  std::function<int64_t(const Point&)> value;
};

class Sampler {
 public:
  explicit Sampler(unsigned seed) : random_(seed) {
    for (Expr& var : vars_) var = pool_.fresh_var(choose({2, 3, 4, 6, 8}));
  }

  const std::array<Expr, 3>& vars() const { return vars_; }
  int64_t choose(std::initializer_list<int64_t> options) { return options.begin()[random_() % options.size()]; }

  Sample sample(int depth) {
    if (depth == 0) {
      const size_t i = random_() % vars_.size();
      return {vars_[i], [i](const Point& point) { return point[i]; }};
    }
    const Sample a = sample(depth - 1);
    const Sample b = sample(static_cast<int>(random_() % depth));
    const int64_t n = choose({2, 3, 4, 6, 8, 12, 24});
    const int64_t k = choose({-12, -4, -1, 1, 2, 3, 4, 6, 8, 24});
    auto quotient = [=](const Point& p) { return floor_div(a.value(p), n); };
    switch (random_() % 8) {
      case 0: return {floor_div(a.expr, n), quotient};
      case 1: return {floor_mod(a.expr, n), [=](const Point& p) { return a.value(p) - quotient(p) * n; }};
      case 2: return {a.expr + k, [=](const Point& p) { return a.value(p) + k; }};
      case 3: return {min_index(a.expr, b.expr), [=](const Point& p) { return std::min(a.value(p), b.value(p)); }};
      case 4: return {floor_div(a.expr, n) * n + floor_mod(a.expr, n), a.value};
      default: return {a.expr * k + b.expr, [=](const Point& p) { return a.value(p) * k + b.value(p); }};
    }
  }

 private:
  Pool pool_;
  std::mt19937 random_;
  std::array<Expr, 3> vars_;
};

TEST(Index, KeepsValuesAndRangesOfRandomExpressions) {
  for (unsigned seed = 0; seed < 1500; ++seed) {
    Sampler sampler(seed);
    const auto& vars = sampler.vars();
    const Sample sample = sampler.sample(4);
    const int64_t size = sampler.choose({1, 4, 6, 12, 24});
    const Expr inside = in_range(sample.expr, size);
    for (int64_t i = 0; i < vars[0].extent() * vars[1].extent() * vars[2].extent(); ++i) {
      const Point point = {i % vars[0].extent(), i / vars[0].extent() % vars[1].extent(),
                           i / vars[0].extent() / vars[1].extent()};
      Substitution at;
      for (size_t j = 0; j < vars.size(); ++j) at.set(vars[j], vars[j].like_bits(point[j]));
      const int64_t wanted = sample.value(point);
      ASSERT_TRUE(at(sample.expr).is_constant(wanted)) << "seed " << seed;
      ASSERT_TRUE(sample.expr->lo <= wanted && wanted <= sample.expr->hi) << "seed " << seed;
      ASSERT_TRUE(at(inside).is_constant(wanted >= 0 && wanted < size ? 1 : 0)) << "seed " << seed;
    }
  }
}

TEST(Index, ReshapesCancel) {
  Pool pool;
  const Expr position = pool.fresh_var(360);
  const Expr once = flatten(pool, unflatten(position, {3, 1, 4, 5, 6}), {3, 1, 4, 5, 6});
  EXPECT_EQ(once, position);

  const Exprs indices = {pool.fresh_var(7), pool.fresh_var(12), pool.fresh_var(64)};
  EXPECT_EQ(unflatten(flatten(pool, indices, {7, 12, 64}), {7, 12, 64}), indices);
}

TEST(Index, AVectorWithinAGroupSharesItsQuotient) {
  Pool pool;
  const Expr step = pool.fresh_var(100);
  EXPECT_EQ(floor_div(step * 16 + pool.lane(16), 64), floor_div(step, 4));
}

}  // namespace
}  // namespace canter::kernel
