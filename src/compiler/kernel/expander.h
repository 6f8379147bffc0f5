// Unrolling by substitution, and turning reductions into loops. Each target says how it lowers a reduction.
#pragma once

#include <functional>
#include <map>

#include "compiler/kernel/traverse.h"

namespace canter::kernel {

// One copy of a loop's body: what each variable stands for, and which lanes are new.
struct Copy {
  std::vector<std::pair<Expr, Expr>> values;
  Expr fresh;
  Expr inside = fresh;  // Which lanes exist at all.
};
using Copies = std::vector<Copy>;

// `total` combined with `x`, as one operation where that is a product or a choice.
Expr accumulate(Kind op, Expr total, Expr x);

// Runs `step` for each point of `counters`, from `inits`, and returns the last values. A counter may be the constant 0.
Exprs fold(std::span<const Expr> counters, int lanes, const Exprs& inits,
           const std::function<Exprs(const Exprs&)>& step);

class Expander {
 public:
  virtual ~Expander() = default;

  // `roots` in each copy. The copies of a reduction are lowered together, and equal ones once.
  std::vector<Exprs> expand(const Exprs& roots, const Copies& copies);

 protected:
  // The results of `reduce` in each copy.
  virtual std::vector<Exprs> lower(Expr reduce, const Copies& copies) = 0;

  // Combines one element after the other. `terms` are the copies within the loops of `counters`, in order.
  std::vector<Exprs> fold_in_order(const Reduction& reduction, const Copies& copies, const Copies& terms,
                                   const Exprs& counters, int lanes);
  // The next accumulators, in a copy that does not bind the reduction's own variables.
  Exprs combine(const Reduction& reduction, const Copy& copy, std::span<const Expr> state,
                std::span<const Expr> values);

 private:
  using Key = std::vector<uint32_t>;

  static std::pair<Key, Copy> restrict(Expr reduce, const Copy& copy);
  void lower_missing(Expr reduce, const Copies& copies);

  std::map<Key, Exprs> lowered_;
};

}  // namespace canter::kernel
