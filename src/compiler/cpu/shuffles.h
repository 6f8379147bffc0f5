// Moving data between the lanes of vectors.
#pragma once

#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

// The scalar that a vector expression has in one lane. It must hold no Shuffle or Fold.
Expr at_lane(Expr vector, int lane);

// A vector whose lane i combines all `lanes` lanes of vectors[i]. Both counts are powers of two.
Expr total_of_each(Kind op, Exprs vectors, int lanes);

// Lane i combines lanes 0 to i of `x`.
Expr running_totals(Kind op, Expr x, int lanes);

// Replaces gathers and scatters by contiguous accesses and shuffles, where their pattern allows: short strides,
// reversals, nibbles, interleaved copies, and square blocks of copies that transpose. A float that is computed
// from a nibble alone is looked up in a table, if the target has them.
kernel::Stores use_whole_vectors(const kernel::Stores& stores, const Target& target);

}  // namespace canter::cpu
