// Index algebra: sums, floor division and remainders by constants, simplified through their ranges.
#pragma once

#include <optional>
#include <utility>

#include "compiler/kernel/expr.h"

namespace canter::kernel {

inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
inline int64_t ceil_div(int64_t a, int64_t b) { return floor_div(a + b - 1, b); }
inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// An index taken apart into a constant and multiples of terms that are not sums.
struct Linear {
  struct Term {
    Expr atom;
    int64_t factor;
  };

  explicit Linear(Pool& owner) : pool(&owner) {}
  explicit Linear(Expr index) : pool(&index.pool()) { add(index, 1); }

  void add(Expr index, int64_t factor);
  int64_t factor_of(Expr atom) const;
  // Moves the terms that `wanted` picks into a sum of their own.
  template <typename Predicate>
  Linear extract(Predicate wanted) {
    Linear taken(*pool);
    std::erase_if(terms, [&](const Term& term) { return wanted(term) && (taken.terms.push_back(term), true); });
    return taken;
  }
  Expr build() const;

  Pool* pool;
  int64_t constant = 0;
  std::vector<Term> terms;
};

Expr floor_div(Expr index, int64_t divisor);
Expr floor_mod(Expr index, int64_t divisor);
Expr in_range(Expr index, int64_t size);
Expr min_index(Expr a, Expr b);
Expr max_index(Expr a, Expr b);
inline Expr min_index(Expr a, int64_t b) { return min_index(a, a.like_bits(b)); }
inline Expr clamp_index(Expr x, int64_t lo, int64_t hi) { return min_index(max_index(x, x.like_bits(lo)), hi); }
inline Expr from_index(Expr index, Scalar type) { return make(Kind::FromIndex, type, {index}); }
// An integer value, clamped to [lo, hi], where lo <= 0 <= hi.
Expr to_index(Expr value, bool is_signed, int64_t lo, int64_t hi);
// An I32 or I64 that is known to lie in [0, limit).
Expr known_index(Expr value, int64_t limit);
// The index that a signed integer value is known to equal, if any.
Expr as_index(Expr value);

// How far the index moves for each step of `var`, if that is a constant.
std::optional<int64_t> stride_of(Expr index, Expr var);

// The same from each lane of a vector to the next.
std::optional<int64_t> stride_of_lanes(Expr index);

std::vector<int64_t> extents_of(const Exprs& vars);

// Between row-major positions and one index for each dimension.
Expr flatten(Pool& pool, const Exprs& indices, const std::vector<int64_t>& shape);
Exprs unflatten(Expr position, const std::vector<int64_t>& shape);

}  // namespace canter::kernel
