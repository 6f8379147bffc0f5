// Vectorising and unrolling, by substitution: a variable becomes a base plus a lane, in several copies.
#pragma once

#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

// A variable cut into pieces of one size. If they do not fit exactly, the last moves back and overlaps the one
// before, so that there is no second copy of the code for a remainder. A piece may be longer than the variable.
struct Pieces {
  Pieces(Expr var, int64_t size);
  // The same, with the piece's number given.
  Pieces(Expr var, int64_t piece_size, Expr piece_number);

  // Whether `offset` in the piece belongs to no earlier piece.
  Expr is_fresh(Expr offset) const;

  int64_t size;
  Expr number;  // A variable, or the constant 0.
  Expr start;
  Expr overlap;  // How far it moved back.
};

struct Loop {
  Expr var;
  int lanes = 1;
  int copies = 1;  // Reductions in the copies run side by side, in one loop.
  // The copies cover all of `var`, and the last overlaps the one before. They are all computed before any is stored, so
  // even a kernel that works in place needs no mask.
  bool overlaps = false;
};

struct NestOptions {
  bool once = false;           // No point may be stored twice.
  bool scalar = false;         // Reductions are written out in full, with no loops or vectors.
  bool unrolls_terms = false;  // The last variable of a reduction across vectors has no loop.
};

struct Nest {
  Exprs counters;  // For each loop, its variable, or the constant 0.
  Block write;     // One step.

  Block loops(size_t first = 0) const;
};

// One step of a nest, before its accesses are made whole vectors.
struct Expansion {
  Exprs counters;
  kernel::Stores stores;  // Those of each copy in turn; the last loop's copies vary fastest.

  Nest nest(const Target& target) const;
};

// Rewrites `stores` for one step of `loops`, and turns their reductions into folds. Other variables stay free.
Expansion expand_loops(const Target& target, const std::vector<Loop>& loops, const kernel::Stores& stores,
                       const NestOptions& options = {});

inline Nest build_nest(const Target& target, const std::vector<Loop>& loops, const kernel::Stores& stores,
                       const NestOptions& options = {}) {
  return expand_loops(target, loops, stores, options).nest(target);
}

}  // namespace canter::cpu
