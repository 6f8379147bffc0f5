#include "compiler/cpu/pairs.h"

#include "compiler/kernel/contraction.h"
#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

using kernel::Expr;
using kernel::Kind;
using kernel::LoadView;
using kernel::Scalar;
using kernel::Substitution;

class Pairing {
 public:
  explicit Pairing(Expr k) : k_(k), pair_(loop_var(k.pool(), k.extent() / 2)) {}

  // A variable for the pairs, or the constant 0 if there is only one.
  Expr pair() const { return pair_; }

  Expr word_of(Expr operand) const {
    if (const Expr word = load_both(operand)) return word;
    const auto half = [&](int which) { return unsigned_cast(bits(member(operand, which)), Scalar::I32); };
    return half(0) | (half(1) << 16);
  }

 private:
  // One load of twice the width, if the node loads neighbours that start at an even place.
  Expr load_both(Expr node) const {
    if (!node.is(Kind::Load) || bits_of(node->type) > 16 || stride_of(node[0], k_) != 1) return {};
    const LoadView view(node);
    const Expr first = Substitution(k_, pair_ * 2)(view.index);
    const bool may_straddle_end = view.size % 2 != 0 && view.index->hi >= view.size - 1;
    if (!floor_mod(first, 2).is_constant(0) || may_straddle_end || view.is_written) return {};
    return load(view.buffer, kernel::integer_of(2 * bits_of(node->type)), view.size / 2, floor_div(first, 2));
  }

  // The first or second of the pair. The two share their loads where they can, which vectors would have to shuffle.
  Expr member(Expr operand, int which) const {
    Substitution at_member([&](Expr node, std::span<const Expr> /*args*/) -> Expr {
      const Expr both = load_both(node);
      if (!both) return {};
      const int64_t width = bits_of(node->type);
      return bitcast(cast(both >> which * width, kernel::integer_of(bits_of(node->type))), node->type);
    });
    at_member.set(k_, pair_ * 2 + which);
    return at_member(operand);
  }

  Expr k_;
  Expr pair_;
};

}  // namespace

std::optional<kernel::Kernel> with_pairs(const kernel::Kernel& kernel) {
  const std::optional<kernel::Contraction> sum = find_contraction(kernel);
  if (!sum || sum->multiply != Kind::WideMul || sum->k.back().extent() % 2 != 0) return std::nullopt;

  const Pairing pairing(sum->k.back());
  kernel::Exprs steps(sum->k.begin(), sum->k.end() - 1);
  if (pairing.pair().is(Kind::Var)) steps.push_back(pairing.pair());
  const Expr term =
      make(Kind::MulPairs, sum->accumulator_type(), {pairing.word_of(sum->lhs), pairing.word_of(sum->rhs)});
  Substitution by_pairs(sum->reduce, reduce(Kind::Add, steps, {kernel::Reduction(sum->reduce).inits[0]}, {term}));

  kernel::Kernel paired = kernel;
  paired.stores = substitute(kernel.stores, by_pairs);
  return paired;
}

}  // namespace canter::cpu
