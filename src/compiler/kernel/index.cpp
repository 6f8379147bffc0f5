#include "compiler/kernel/index.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace canter::kernel {
namespace {

// Writes sum = factor * high + low with 0 <= low < factor, for the largest factor > 1 of `divisor` that allows it.
struct Digits {
  int64_t factor;
  Expr high;
  Expr low;
};

std::optional<Digits> split_digits(Linear sum, int64_t divisor) {
  std::ranges::sort(sum.terms, {}, [](const Linear::Term& term) { return -std::abs(term.factor); });
  int64_t factor = divisor;
  for (const Linear::Term& term : sum.terms) {
    factor = std::gcd(factor, term.factor);
    if (factor == 1) break;
    Linear low = sum;
    Linear high = low.extract([&](const Linear::Term& other) { return other.factor % factor == 0; });
    const Expr rest = low.build();
    high.constant = floor_div(rest->lo, factor);
    if (floor_div(rest->hi, factor) != high.constant) continue;
    for (Linear::Term& other : high.terms) other.factor /= factor;
    return Digits{factor, high.build(), rest - high.constant * factor};
  }
  return std::nullopt;
}

// Takes the whole multiples of `divisor` out of `sum`, and returns their quotient.
Linear take_multiples(Linear& sum, int64_t divisor) {
  Linear quotient = sum.extract([&](const Linear::Term& term) { return term.factor % divisor == 0; });
  for (Linear::Term& term : quotient.terms) term.factor /= divisor;
  quotient.constant = floor_div(sum.constant, divisor);
  sum.constant -= quotient.constant * divisor;
  return quotient;
}

Expr divide_rest(const Linear& sum, int64_t divisor) {
  const Expr x = sum.build();
  Pool& pool = x.pool();
  if (floor_div(x->lo, divisor) == floor_div(x->hi, divisor)) return pool.index(floor_div(x->lo, divisor));
  if (x.is(Kind::FloorDiv)) return floor_div(x[0], x->imm * divisor);
  if (x.is(Kind::FloorMod) && x->imm % divisor == 0) return floor_mod(floor_div(x[0], divisor), x->imm / divisor);
  if (const auto digits = split_digits(sum, divisor)) return floor_div(digits->high, divisor / digits->factor);
  return pool.intern(Kind::FloorDiv, Scalar::Index, std::array{x}, divisor);
}

// Replaces one c * (x mod d) + c * d * (x div d) by c * x.
bool join_digits(Linear& sum) {
  for (const auto [atom, factor] : sum.terms) {
    if (!atom.is(Kind::FloorMod)) continue;
    const Expr quotient = floor_div(atom[0], atom->imm);
    if (sum.factor_of(quotient) != factor * atom->imm) continue;
    sum.add(atom, -factor);
    sum.add(quotient, -factor * atom->imm);
    sum.add(atom[0], factor);
    return true;
  }
  return false;
}

}  // namespace

void Linear::add(Expr index, int64_t factor) {
  if (factor == 0) return;
  if (index.is(Kind::Const) || index.is(Kind::Sum)) {
    constant += index->imm * factor;
    for (size_t i = 0; i < index->args.size(); ++i) add(index[i], index->ints[i] * factor);
    return;
  }
  const auto found = std::ranges::find(terms, index, &Term::atom);
  if (found == terms.end()) return terms.push_back({index, factor});
  found->factor += factor;
  if (found->factor == 0) terms.erase(found);
}

int64_t Linear::factor_of(Expr atom) const {
  const auto found = std::ranges::find(terms, atom, &Term::atom);
  return found == terms.end() ? 0 : found->factor;
}

Expr Linear::build() const {
  if (terms.empty()) return pool->index(constant);
  if (terms.size() == 1 && constant == 0 && terms[0].factor == 1) return terms[0].atom;
  Linear sum = *this;
  if (terms.size() > 1 && join_digits(sum)) return sum.build();
  std::ranges::sort(sum.terms, {}, [](const Term& term) { return term.atom->hash; });
  Exprs atoms(terms.size());
  std::vector<int64_t> factors(terms.size());
  std::ranges::transform(sum.terms, atoms.begin(), &Term::atom);
  std::ranges::transform(sum.terms, factors.begin(), &Term::factor);
  return pool->intern(Kind::Sum, Scalar::Index, atoms, constant, factors);
}

Expr floor_div(Expr index, int64_t divisor) {
  if (divisor == 1) return index;
  const int64_t lowest = floor_div(index->lo, divisor);
  if (lowest == floor_div(index->hi, divisor)) return index.like_bits(lowest);
  Linear rest(index);
  Linear quotient = take_multiples(rest, divisor);
  quotient.add(divide_rest(rest, divisor), 1);
  return quotient.build();
}

Expr floor_mod(Expr index, int64_t divisor) {
  if (divisor == 1) return index.like_bits(0);
  Linear rest(index);
  take_multiples(rest, divisor);
  const Expr x = rest.build();
  const int64_t lowest = floor_div(x->lo, divisor);
  if (lowest == floor_div(x->hi, divisor)) return x - lowest * divisor;
  if (x.is(Kind::FloorMod) && x->imm % divisor == 0) return floor_mod(x[0], divisor);
  if (const auto digits = split_digits(rest, divisor)) {
    return floor_mod(digits->high, divisor / digits->factor) * digits->factor + digits->low;
  }
  return x.pool().intern(Kind::FloorMod, Scalar::Index, std::array{x}, divisor);
}

Expr in_range(Expr index, int64_t size) {
  Pool& pool = index.pool();
  if (index->hi < 0 || index->lo >= size || size <= 0) return pool.boolean(false);
  if (index->lo >= 0 && index->hi < size) return pool.boolean(true);
  // Where the low digits cannot matter, leave them out: the test then holds for a whole vector or row.
  if (const auto digits = index.is(Kind::Sum) ? split_digits(Linear(index), size) : std::nullopt) {
    return in_range(digits->high, size / digits->factor);
  }
  return pool.intern(Kind::InRange, Scalar::Bool, std::array{index}, size);
}

Expr min_index(Expr a, Expr b) {
  const Expr gap = a - b;
  if (gap->hi <= 0) return a;
  return gap->lo >= 0 ? b : a.pool().intern(Kind::Min, Scalar::Index, std::array{a, b});
}

Expr max_index(Expr a, Expr b) {
  const Expr gap = a - b;
  if (gap->lo >= 0) return a;
  return gap->hi <= 0 ? b : a.pool().intern(Kind::Max, Scalar::Index, std::array{a, b});
}

Expr as_index(Expr value) {
  if (value->type == Scalar::Bool || is_floating(value->type)) return {};
  constexpr int64_t kSafe = int64_t{1} << 31;  // Products of two such numbers do not overflow.
  const int64_t limit = std::min(kSafe, int64_t{1} << std::min(bits_of(value->type) - 1, 62));
  Expr index;
  if (value.is(Kind::Const)) index = value.pool().index(value->imm);
  if (value.is(Kind::FromIndex)) index = value[0];
  return index && index->lo >= -limit && index->hi < limit ? index : Expr();
}

Expr to_index(Expr value, bool is_signed, int64_t lo, int64_t hi) {
  if (lo == hi) return value.pool().index(lo);
  if (const Expr known = as_index(value); known && (is_signed || known->lo >= 0)) return clamp_index(known, lo, hi);
  const bool wide = value->type == Scalar::I64 || std::max(hi, -lo) > INT32_MAX;
  Expr x = make(is_signed ? Kind::Cast : Kind::UCast, wide ? Scalar::I64 : Scalar::I32, {value});
  if (is_signed) x = binary(Kind::Max, x, x.like_bits(lo));
  x = binary(is_signed ? Kind::Min : Kind::UMin, x, x.like_bits(hi));
  return make(Kind::ToIndex, Scalar::Index, std::array{x}, 0, std::array{lo, hi});
}

Expr known_index(Expr value, int64_t limit) {
  return make(Kind::ToIndex, Scalar::Index, std::array{value}, 0, std::array<int64_t, 2>{0, limit - 1});
}

std::optional<int64_t> stride_of(Expr index, Expr var) {
  if (!index.uses(var)) return 0;
  if (index == var) return 1;
  if (!index.is(Kind::Sum)) return std::nullopt;
  int64_t stride = 0;
  for (size_t i = 0; i < index->args.size(); ++i) {
    if (index[i] == var) {
      stride = index->ints[i];
    } else if (index[i].uses(var)) {
      return std::nullopt;
    }
  }
  return stride;
}

std::optional<int64_t> stride_of_lanes(Expr index) {
  if (index.is(Kind::Lane)) return 1;
  if (index->lanes == 1) return 0;
  if (!index.is(Kind::Sum)) return std::nullopt;
  int64_t stride = 0;
  for (size_t i = 0; i < index->args.size(); ++i) {
    if (index[i].is(Kind::Lane)) {
      stride = index->ints[i];
    } else if (index[i]->lanes > 1) {
      return std::nullopt;
    }
  }
  return stride;
}

std::vector<int64_t> extents_of(const Exprs& vars) {
  std::vector<int64_t> extents(vars.size());
  std::ranges::transform(vars, extents.begin(), &Expr::extent);
  return extents;
}

Expr flatten(Pool& pool, const Exprs& indices, const std::vector<int64_t>& shape) {
  Linear sum(pool);
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    sum.add(indices[i], stride);
    stride *= shape[i];
  }
  return sum.build();
}

Exprs unflatten(Expr position, const std::vector<int64_t>& shape) {
  Exprs indices(shape.size(), position.like_bits(0));
  const auto outermost = std::ranges::find_if(shape, [](int64_t size) { return size != 1; }) - shape.begin();
  int64_t stride = 1;
  for (auto i = std::ssize(shape) - 1; i >= outermost; --i) {
    if (shape[i] == 1) continue;
    const Expr digit = floor_div(position, stride);
    indices[i] = i == outermost ? digit : floor_mod(digit, shape[i]);
    stride *= shape[i];
  }
  return indices;
}

}  // namespace canter::kernel
