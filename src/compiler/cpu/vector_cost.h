// Which variable to vectorise: an estimate of the instructions that each choice would run.
#pragma once

#include <map>

#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

constexpr int kRepeatedCode = 128;  // Instructions in all the copies of a reduction that speed alone calls for.

// The lanes, a power of two up to `most`, for a loop of `extent`. Where masks are free, the last few may be idle.
int lanes_within(const Target& target, int most, int64_t extent);

// The most lanes, a power of two, that `var` can fill when `roots` are computed in the target's registers.
int lanes_for(const Target& target, const Exprs& roots, Expr var);

// The cost of one vector access whose index moves with `var`.
double access_cost(Expr index, Expr var, int lanes);
double load_cost(Expr load, Expr var, int lanes);

class VectorCost {
 public:
  explicit VectorCost(const Target& target) : target_(target) {}

  // For all steps of the nested `loops`, with `var` (which may be null) in `lanes` lanes.
  double of(const Exprs& roots, const Exprs& loops, Expr var, int lanes);

  // The variable of its own that a Reduce is best vectorised along, or null to keep the lanes of `var`, which is
  // the vectorised variable that it depends on, if any.
  Expr own_var(Expr reduce, Expr var, int lanes) { return choose(reduce, var, lanes).var; }

 private:
  struct Choice {
    Expr var;
    double cost;
  };

  Choice choose(Expr reduce, Expr var, int lanes);

  const Target& target_;
  std::map<std::tuple<uint32_t, int64_t, int>, Choice> choices_;
};

}  // namespace canter::cpu
