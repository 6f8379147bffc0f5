// The arithmetic of a softmax whose scores come a few at a time, after Milakov and Gimelshein.
#pragma once

#include "compiler/loops/shader.h"

namespace canter::gpu::softmax {

// The greater, or either if one is NaN. That still reaches the sum through its weight.
Expr greater(Expr a, Expr b);

// exp(score - maximum), by the driver's exp2, which is within 4 units in the last place of the greatest weight.
// A score of -infinity weighs 0 whatever the maximum, and no weight is NaN unless its score is.
Expr weight(Expr score, Expr maximum);

// What sums that are relative to one maximum must be multiplied by, to be relative to a greater one.
Expr decay(Expr old_maximum, Expr maximum);

struct Totals {
  Expr maximum, sum;
};

// A row's totals as kernel::Attention defines them, from those of the functions above.
Totals finished(Expr maximum, Expr sum);

}  // namespace canter::gpu::softmax
