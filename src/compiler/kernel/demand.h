// Which of a kernel's stores matter, when a program's arrays are padded past their run-time lengths. A schedule may
// leave out any of the others, and one that ignores all this is still right.
#pragma once

#include <compare>

#include "compiler/kernel/expr.h"

namespace canter::kernel {

// Nothing depends on a place unless its digit, (place / stride) % extent, is below a run-time length.
struct Limit {
  Expr digit(Expr place) const;
  auto operator<=>(const Limit&) const = default;

  int64_t stride = 1;
  int64_t extent = 0;
  int64_t entry = 0;  // The length's, in the table.
};
using Limits = std::vector<Limit>;

struct Demand {
  bool is_whole() const { return table < 0; }
  // Those of a buffer's elements, when they are stored as `type`.
  Limits limits_of(int buffer, Scalar type) const;
  Expr length(Pool& pool, const Limit& limit) const;  // An index.

  std::vector<Limits> outputs;  // On the bytes of the first buffers.
  int table = -1;               // The buffer that has the lengths, as I32.
  int64_t table_size = 0;
};

// The stride at which `digit` is the digit of this extent in `place`, if there is one.
std::optional<int64_t> stride_of_digit(Expr place, Expr digit, int64_t extent);

struct Kernel;

// The limits that all of the kernel's stores put on the row-major position in `vars`, from the innermost. Each stride
// is a multiple of the whole span of the limit before it.
Limits limits_along(const Kernel& kernel, const Exprs& vars);

}  // namespace canter::kernel
