// A kernel as attention: a reduction along the keys of a function of products, which are never stored.
//
//   for each batch, m, n:
//     for each k:
//       score = f(sum over depth of lhs(batch, m, depth) * rhs(batch, k, depth), ..., batch, m, k)
//     maximum  = max over k of score                            // Only with softmax.
//     weight   = exp(score - maximum), or without softmax the score itself
//     sum      = sum over k of weight
//     weighted = sum over k of weight * value(batch, k, n)      // Only with a value.
//     epilogue(maximum, sum, weighted)                          // It is the epilogue that divides by the sum.
//
// The forward pass has softmax and a value. A gradient has softmax alone for the rows' statistics, neither for its row
// sums, and a value alone for each of dQ, dK and dV. In the last two, m runs over the keys and k over the queries.
//
// A target gets such kernels only if its Tuning::attention says so: `least_rows` of 0 turns them off.
#pragma once

#include <optional>

#include "compiler/kernel/kernel.h"

namespace canter::kernel {

struct Attention {
  struct Product {
    Expr result;    // F32. It is what `score` reads, so a schedule substitutes its own sum for it.
    Expr lhs, rhs;  // Both F32, which may be casts of halves, or both halves. Only `rhs` uses k, and only `lhs` uses m.
    Exprs depth;
  };

  std::vector<Product> products;  // One or two.
  Expr score;                     // F32. It holds no reduction but the products.
  bool has_softmax = false;
  Expr value;  // F32, which may be a cast of a half; or null.
  // F16 or BF16 if the program rounds the weights to that before it multiplies them by the values, and otherwise F32.
  // A schedule may round them so, or not. Neither `score` nor `sum` includes this rounding.
  Scalar weight_type = Scalar::F32;

  // The Results that the epilogue reads, all F32. `maximum` is null without softmax, `weighted` without a value, and
  // `sum` if there is a value but no softmax. A score of -infinity has a weight of 0 even if the maximum is -infinity
  // too, and a NaN score makes all three NaN.
  Expr maximum, sum, weighted;

  // The kernel's axes, each list in the kernel's order. Any of them may be empty.
  Exprs batch;
  Exprs m;  // Those that no `rhs` and no value uses. They include the query heads that share a key head.
  Exprs n;  // Those that the score does not use. Empty without a value.
  Exprs k;  // The reduction's variables, with the longest last. There are several in dK and dV of grouped heads.
};

// If the kernel's axes are parallel, and its one outermost reduction was made by reduce_attention().
std::optional<Attention> find_attention(const Kernel& kernel);

// The reduction, as a Reduce that any schedule can run in order. Returns the maximum if there is softmax, the sum, and
// the weighted sum if `value` is not null.
Exprs reduce_attention(const Exprs& k, Expr score, Expr value, bool has_softmax, Scalar weight_type);

// The values that one axis of m takes in a tile, as inclusive indices.
struct RowSpan {
  Expr var, first, last;
};

// The part of k.back() that a tile's mask leaves. Both ends are indices in [0, extent], and `end` may be below `begin`.
// They are expressions of the spans, the batch, and the axes of m that have no span. They may load a position.
struct VisibleKeys {
  Expr begin, end;
  // A Bool. The other keys may be left out only if it holds for every row of the tile and every key; otherwise the
  // tile must visit them all. For example, a mask of -1e9 hides nothing in a row that has no higher score.
  // With softmax it is an expression of the batch, m and `maximum`, taken over the visible keys. Without, it is one of
  // the batch and either m or k, never both. It is the constant true where nothing needs checking.
  Expr can_skip;
};

// From the comparisons of indices that select the score: causal masks, sliding windows, `arange <= position`. If there
// are none, all keys are visible.
VisibleKeys visible_keys(const Attention& attention, const std::vector<RowSpan>& tile);

}  // namespace canter::kernel
