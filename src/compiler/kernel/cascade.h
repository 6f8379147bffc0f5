// The loops of a long sum, in levels. Each level's sum starts from zero and is added to that of the level outside, so
// that no accumulator takes more than a few hundred terms, and rounding errors grow about as in a pairwise sum.
#pragma once

#include <functional>

#include "compiler/kernel/expr.h"

namespace canter::kernel {

class Cascade {
 public:
  // Only sums of floats get more than one level.
  Cascade(Kind op, Pool& pool, Scalar type) : Cascade(op, identity_of(op, pool, type)) {}
  // A sum that is added to 0 may as well start from 0, and not from -0.
  Cascade(Kind op, Expr identity) : op_(op), identity_(identity) {}

  // Adds a loop of `count` steps around those so far, and returns the number of its step.
  Expr add_loop(int64_t count);

  // Runs `step` on `count` accumulators of `lanes` lanes, and returns their totals.
  Exprs run(size_t count, int lanes, const std::function<Exprs(const Exprs&)>& step) const;

 private:
  struct Loop {
    Expr counter;
    Expr count;
    bool starts_level;  // The loops inside it start from zero.
  };

  Exprs run_loops(size_t depth, const Exprs& inits, int lanes, const std::function<Exprs(const Exprs&)>& step) const;

  Kind op_;
  Expr identity_;
  std::vector<Loop> loops_;  // From the innermost.
  int64_t terms_ = 1;        // That the outermost level's accumulators take.
  bool has_levels_ = false;  // More than one.
};

}  // namespace canter::kernel
