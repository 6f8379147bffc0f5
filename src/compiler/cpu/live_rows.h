// The rows of a product that a run-time length leaves, numbered without gaps, so that register tiles hold no padding.
#pragma once

#include "compiler/kernel/kernel.h"

namespace canter::cpu {

class LiveRows {
 public:
  // The rows are the points of `vars`. Without `closes_gaps`, only the padding after the last is left out.
  LiveRows(const kernel::Kernel& kernel, const kernel::Exprs& vars, bool closes_gaps);

  kernel::Expr count() const { return count_; }
  // The position in `vars` of a row. Past the last it is some valid position.
  kernel::Expr position(kernel::Expr row) const;

 private:
  // Each run of `live` rows is followed by padding, up to `whole`.
  struct Gap {
    kernel::Expr live;  // An I32.
    int64_t whole;
  };

  int64_t points_;
  kernel::Expr count_;
  std::vector<Gap> gaps_;  // From the innermost.
};

}  // namespace canter::cpu
