// Which of a contraction's operands is packed, and which of its axes are rows and columns.
#pragma once

#include <functional>
#include <optional>

#include "compiler/kernel/index.h"
#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

constexpr int64_t kMostRows = 768;  // In a block.
constexpr int64_t kSlabRows = 48;   // Rows whose accumulators stay in the first-level cache until the epilogue.

// One way to see a kernel as a contraction.
struct Roles {
  Expr reduce;
  Expr direct;  // The load that the microkernel does itself.
  Expr packed;
  Expr column;
  Exprs rows;
  Exprs outer;
  int vectors = 1;
  Microkernel multiplier{};
  bool transposes = false;    // The panel is packed along K, through a stage.
  bool by_rows = false;       // The epilogue is vectorised along the rows.
  bool is_prepacked = false;  // The panels lie in memory, or could.
  double cost = 0;
};

// The cheapest, if the kernel is a sum of products over many rows and columns. `is_packed_once` says which operands
// would cost nothing to pack.
std::optional<Roles> choose_roles(const kernel::Kernel& kernel, const Target& target,
                                  const std::function<bool(Expr)>& is_packed_once = {});

// Whether the operand that would be packed is a load of just what packing would give.
bool has_panels(const Roles& roles, const Target& target);

// Takes the terms that depend on the reduction's variables out of an index, if they depend on no row.
std::optional<Expr> take_k_terms(kernel::Linear& index, const Roles& roles);

}  // namespace canter::cpu
