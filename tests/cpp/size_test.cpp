// Random formulas, beside plain arithmetic on their values.
#include "support/size.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "support/error.h"

namespace canter {
namespace {

Symbols symbols() { return {{"m", {0, 9}}, {"n", {3, 40}}}; }

struct Sample {
  Size size;
  int64_t value;
};

Sample random_formula(std::mt19937& random, const std::vector<int64_t>& values, int depth) {
  if (depth == 0 || random() % 8 == 0) {
    const size_t symbol = random() % 3;
    const int64_t number = static_cast<int64_t>(random() % 12) - 3;
    return symbol < 2 ? Sample{Size::symbol(symbols(), symbol), values[symbol]} : Sample{number, number};
  }
  const auto [a, x] = random_formula(random, values, depth - 1);
  const auto [b, y] = random_formula(random, values, depth - 1);
  const auto quotient = y == 0 ? 0 : static_cast<int64_t>(std::floor(static_cast<double>(x) / static_cast<double>(y)));
  switch (random() % 8) {
    case 0: return {a + b, x + y};
    case 1: return {a - b, x - y};
    case 2: return {a * b, x * y};
    case 3: return {floor_div(a, b), quotient};
    case 4: return {floor_mod(a, b), y == 0 ? 0 : x - quotient * y};
    case 5: return {min(a, b), std::min(x, y)};
    case 6: return {max(a, b), std::max(x, y)};
    default: return {is_less(a, b), x < y ? 1 : 0};
  }
}

TEST(Size, KeepsItsValueThroughSimplifyingAndPrinting) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 5000; ++trial) {
    const std::vector<int64_t> values = {static_cast<int64_t>(random() % 10), static_cast<int64_t>(3 + random() % 38)};
    const auto [size, value] = random_formula(random, values, 3);
    ASSERT_EQ(size.evaluate(values), value) << to_string(size);
    ASSERT_TRUE(size.range().has(value)) << to_string(size);
    ASSERT_EQ(Size::parse(to_string(size), symbols()).evaluate(values), value) << to_string(size);
  }
}

TEST(Size, SimplifiesWhatShapesNeed) {
  const auto simplified = [](std::string_view text) { return to_string(Size::parse(text, symbols())); };
  EXPECT_EQ(simplified("(m+1)*n*12 // (4*n)"), "3*m+3");
  EXPECT_EQ(simplified("max(n-1, 0) + min(m, 9)"), "m+n-1");
  EXPECT_EQ(simplified("(4*n + m) // 2 - 2*n + 6*n % 3"), "((m)//(2))");
}

TEST(Size, RefusesWhatWouldOverflow) {
  EXPECT_THROW(Size::parse("4000000000*4000000000*n", symbols()), Error);
  EXPECT_THROW(Size::parse(std::string(1000, '(') + "n", symbols()), Error);
}

}  // namespace
}  // namespace canter
