#include "compiler/cpu/words.h"

#include "compiler/kernel/contraction.h"
#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

using kernel::Expr;
using kernel::Kind;
using kernel::LoadView;
using kernel::Scalar;
using kernel::Substitution;

class Words {
 public:
  Words(Expr k, int count, Expr var) : k_(k), count_(count), var_(var) {}

  Expr word_of(Expr operand) const {
    if (const Expr word = load_all(operand)) return word;
    Expr word = k_.pool().constant(Scalar::I32, 0);
    for (int64_t which = 0; which < count_; ++which)
      word = word | (unsigned_cast(bits(member(operand, which)), Scalar::I32) << which * (32 / count_));
    return word;
  }

 private:
  // One wider load, if the node loads neighbours that start at a multiple of their number.
  Expr load_all(Expr node) const {
    if (!node.is(Kind::Load) || count_ * bits_of(node->type) > 32 || stride_of(node[0], k_) != 1) return {};
    const LoadView view(node);
    const Expr first = Substitution(k_, var_ * count_)(view.index);
    const bool may_straddle_end = view.size % count_ != 0 && view.index->hi >= view.size - view.size % count_;
    if (!floor_mod(first, count_).is_constant(0) || may_straddle_end || view.is_written) return {};
    const Scalar type = kernel::integer_of(count_ * bits_of(node->type));
    return load(view.buffer, type, view.size / count_, floor_div(first, count_));
  }

  // One of a word's numbers. They share their loads where they can, which vectors would have to shuffle.
  Expr member(Expr operand, int64_t which) const {
    Substitution at_member([&](Expr node, std::span<const Expr> /*args*/) -> Expr {
      const Expr all = load_all(node);
      if (!all) return {};
      const int64_t width = bits_of(node->type);
      return bitcast(cast(all >> which * width, kernel::integer_of(bits_of(node->type))), node->type);
    });
    at_member.set(k_, var_ * count_ + which);
    return at_member(operand);
  }

  Expr k_;
  int count_;  // In a word.
  Expr var_;
};

}  // namespace

Expr word_of(Expr operand, Expr k, Expr words) { return Words(k, 32 / bits_of(operand->type), words).word_of(operand); }

std::optional<kernel::Kernel> with_words(const kernel::Kernel& kernel) {
  const std::optional<kernel::Contraction> sum = find_contraction(kernel);
  if (!sum || sum->multiply != Kind::WideMul) return std::nullopt;
  const int count = 32 / bits_of(sum->operand_type());
  if (sum->k.back().extent() % count != 0) return std::nullopt;

  const Expr k = sum->k.back();
  const Expr words = loop_var(k.pool(), k.extent() / count);
  kernel::Exprs steps(sum->k.begin(), sum->k.end() - 1);
  if (words.is(Kind::Var)) steps.push_back(words);
  const kernel::Reduction reduction(sum->reduce);
  const Expr term = make(count == 2 ? Kind::MulPairs : Kind::MulQuads, sum->accumulator_type(),
                         {word_of(sum->lhs, k, words), word_of(sum->rhs, k, words)}, reduction.values[0]->imm);
  Substitution by_words(sum->reduce, reduce(Kind::Add, steps, {reduction.inits[0]}, {term}));

  kernel::Kernel in_words = kernel;
  in_words.stores = substitute(kernel.stores, by_words);
  return in_words;
}

}  // namespace canter::cpu
