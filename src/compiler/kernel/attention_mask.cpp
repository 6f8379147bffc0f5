// visible_keys(). Each comparison of the key's index is supposed to be false, and then true. If constant folding then
// leaves a score that adds nothing, only keys with the other outcome are visible. So it does not matter how the mask is
// put together, or whether it selects the score or is added to it.
#include <algorithm>
#include <cmath>

#include "compiler/kernel/attention.h"
#include "compiler/kernel/index.h"

namespace canter::kernel {
namespace {

constexpr double kVanishingExponent = -104;  // Below this, exp() is 0 in f32.
constexpr double kHighestMask = -1000;       // A higher constant is a score like any other, and not worth a try.
// Positions from memory count as indices up to here, which leaves room to add several within 32 bits.
constexpr int64_t kFarthestPosition = int64_t{1} << 26;
constexpr int64_t kLargestIndex = int64_t{1} << 30;

bool uses_any(Expr x, const Exprs& vars) {
  return std::ranges::any_of(vars, [&](Expr var) { return x.uses(var); });
}

bool is_minus_infinity(Expr x) { return x.is(Kind::Const) && is_floating(x->type) && x.real() == -HUGE_VAL; }

// An op on constant floats, which the simplifier leaves alone; or null.
Expr fold_floats(Expr node, std::span<const Expr> args) {
  const auto is_known = [](Expr arg) { return arg.is(Kind::Const) && arg->type == Scalar::F32; };
  if (args.empty() || !std::ranges::all_of(args, is_known)) return {};
  Pool& pool = node.pool();
  const double a = args[0].real();
  const double b = args.back().real();
  switch (node->kind) {
    case Kind::Add: return node.like(a + b);
    case Kind::Sub: return node.like(a - b);
    case Kind::Mul: return node.like(a * b);
    case Kind::Div: return node.like(a / b);
    case Kind::Neg: return node.like(-a);
    case Kind::Cast: return is_half(node->type) ? node.like(a) : Expr();
    case Kind::Eq: return pool.boolean(a == b);
    case Kind::Ne: return pool.boolean(a != b);
    case Kind::Lt: return pool.boolean(a < b);
    case Kind::Le: return pool.boolean(a <= b);
    default: return {};
  }
}

class MaskReader {
 public:
  MaskReader(const Attention& attention, const std::vector<RowSpan>& tile)
      : attention_(attention), tile_(tile), pool_(attention.score.pool()), key_(attention.k.back()) {}

  VisibleKeys read() {
    VisibleKeys visible = {pool_.index(0), pool_.index(key_.extent()), pool_.boolean(true)};
    for (Expr node : post_order({attention_.score}, [](Expr other) { return !other.is(Kind::Reduce); })) {
      const bool compares = node.is(Kind::Lt) || node.is(Kind::Le);
      if (!compares || is_floating(node[0]->type) || !node.uses(key_)) continue;
      for (const bool hides : {false, true}) narrow(visible, node, hides);
    }
    visible.begin = min_index(visible.begin, key_.extent());
    visible.end = max_index(visible.end, pool_.index(0));
    return visible;
  }

 private:
  // Leaves out the keys for which `comparison` comes out as `hides`, if they add nothing.
  void narrow(VisibleKeys& visible, Expr comparison, bool hides) {
    Expr is_exact = pool_.boolean(true);
    const Expr left = as_position(comparison[0], is_exact);
    const Expr right = as_position(comparison[1], is_exact);
    if (!left || !right) return;
    const Expr margin_if_true = right - left - (comparison.is(Kind::Lt) ? 1 : 0);
    Linear margin(hides ? -margin_if_true - 1 : margin_if_true);  // A key is visible where this is at least 0.
    const int64_t slope = margin.factor_of(key_);
    margin.add(key_, -slope);
    if (slope == 0 || margin.build().uses(key_)) return;

    const Expr hidden = score_if(comparison, hides);
    const Expr can_skip =
        visible.can_skip & is_exact & (attention_.has_softmax ? has_no_weight(hidden) : is_zero(hidden));
    if (can_skip.is_constant(0) || (uses_any(can_skip, attention_.k) && uses_any(can_skip, attention_.m))) return;
    visible.can_skip = can_skip;
    const Expr reach = floor_div(extreme(margin.build(), true), std::abs(slope));
    if (slope > 0) {
      visible.begin = max_index(visible.begin, -reach);
    } else {
      visible.end = min_index(visible.end, reach + 1);
    }
  }

  // The integer as an index, or null. It is that only where `is_exact` holds, since integers from memory may overflow.
  Expr as_position(Expr x, Expr& is_exact) const {
    if (x->type != Scalar::I32 && x->type != Scalar::I64) return {};
    Expr index = as_index(x);
    if (!index && !uses_any(x, attention_.k) && !uses_any(x, attention_.m) && !x->reduces) {
      is_exact = is_exact & (x > x.like_bits(-kFarthestPosition)) & (x < x.like_bits(kFarthestPosition));
      index = to_index(x, true, -kFarthestPosition, kFarthestPosition);
    } else if (!index && (x.is(Kind::Add) || x.is(Kind::Sub))) {
      const Expr a = as_position(x[0], is_exact);
      const Expr b = as_position(x[1], is_exact);
      if (a && b) index = binary(x->kind, a, b);
    } else if (!index && x.is(Kind::Cast)) {
      index = as_position(x[0], is_exact);
    }
    return index && index->lo > -kLargestIndex && index->hi < kLargestIndex ? index : Expr();
  }

  // A bound on the index over the tile's rows and the outer keys.
  Expr extreme(Expr index, bool highest) const {
    const auto moves = [&](const RowSpan& span) { return index.uses(span.var); };
    if (std::ranges::none_of(tile_, moves) && !uses_any(index, attention_.k)) return index;
    if (const auto span = std::ranges::find(tile_, index, &RowSpan::var); span != tile_.end())
      return highest ? span->last : span->first;
    if (index.is(Kind::FloorDiv)) return floor_div(extreme(index[0], highest), index->imm);
    if (!index.is(Kind::Sum)) return pool_.index(highest ? index->hi : index->lo);
    Expr sum = pool_.index(index->imm);
    for (size_t i = 0; i < index->args.size(); ++i)
      sum = sum + extreme(index[i], highest == (index->ints[i] > 0)) * index->ints[i];
    return sum;
  }

  // Whether it takes a value of its own for each pair of a row and a key.
  bool is_square(Expr x) const { return x->reduces || (uses_any(x, attention_.k) && uses_any(x, attention_.m)); }

  // Products and biases are taken to be finite, so -infinity swallows them.
  Expr score_if(Expr comparison, bool outcome) const {
    Substitution suppose([&](Expr node, std::span<const Expr> args) {
      const auto swallows = [&](Expr a, Expr b) {
        return is_minus_infinity(a) && !b.is(Kind::Const) && (attention_.has_softmax || is_square(b));
      };
      if ((node.is(Kind::Add) || node.is(Kind::Sub)) && swallows(args[0], args[1])) return args[0];
      if (node.is(Kind::Add) && swallows(args[1], args[0])) return args[1];
      return fold_floats(node, args);
    });
    suppose.set(comparison, pool_.boolean(outcome));
    return suppose(attention_.score);
  }

  Expr has_no_weight(Expr score) const {
    if (is_minus_infinity(score)) return pool_.boolean(true);
    if (!score.is(Kind::Const) || !(score.real() <= kHighestMask)) return pool_.boolean(false);
    return score - attention_.maximum < score.like(kVanishingExponent);
  }

  // Whether a score without softmax is 0, as far as can be told without its products.
  Expr is_zero(Expr x) {
    if (!zeros_.contains(x)) zeros_.emplace(x, derive_is_zero(x));
    return zeros_.at(x);
  }

  Expr derive_is_zero(Expr x) {
    if (x.is(Kind::Const)) return pool_.boolean(is_floating(x->type) && x.real() == 0);
    if (!is_square(x))
      return holds_mask(x) ? equal(cast(x, Scalar::F32), pool_.real(Scalar::F32, 0)) : pool_.boolean(false);
    switch (x->kind) {
      case Kind::Mul: return is_zero(x[0]) | is_zero(x[1]);
      case Kind::Add:
      case Kind::Sub: return is_zero(x[0]) & is_zero(x[1]);
      case Kind::Select: return is_zero(x[1]) & is_zero(x[2]);
      case Kind::Cast: return is_floating(x[0]->type) ? is_zero(x[0]) : pool_.boolean(false);
      case Kind::Div:
      case Kind::Neg: return is_zero(x[0]);
      default: return pool_.boolean(false);
    }
  }

  // Whether the float is made from a constant that masks use, such as exp(-1e9 - maximum) or 0 * scale.
  static bool holds_mask(Expr x) {
    return x->type != Scalar::F64 && std::ranges::any_of(post_order({x}), [](Expr node) {
             return node.is(Kind::Const) && is_floating(node->type) &&
                    (node.real() == 0 || node.real() <= kHighestMask);
           });
  }

  const Attention& attention_;
  const std::vector<RowSpan>& tile_;
  Pool& pool_;
  Expr key_;
  ExprMap<Expr> zeros_;
};

}  // namespace

VisibleKeys visible_keys(const Attention& attention, const std::vector<RowSpan>& tile) {
  return MaskReader(attention, tile).read();
}

}  // namespace canter::kernel
