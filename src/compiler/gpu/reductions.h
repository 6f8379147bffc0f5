// Reductions on a GPU: by one invocation, or by a team of them.
#pragma once

#include <map>

#include "compiler/kernel/expander.h"
#include "compiler/loops/shader.h"

namespace canter::gpu {

// The invocations of a workgroup that work on one point.
struct Team {
  int64_t size = 1;
  int64_t stride = 1;          // Invocations from one member to the next.
  Expr number;                 // In the workgroup.
  Expr member;                 // The invocation's number in the team.
  kernel::VarSet vars;         // Those that are the same for all members.
  int64_t subgroup_size = 0;   // If members may shuffle values within subgroups.
  int64_t unrolled_trips = 1;  // A loop this short is written out, so that what it computes stays in registers.
};

// The order in which to go through a reduction's variables, and how many steps make one access to its largest operand.
struct Walk {
  explicit Walk(Expr reduce);

  Exprs vars;
  int64_t run = 1;
};

// The bits of one element of a Load or a LoadNibble.
int element_bits(Expr load);

// Adds a copy of `copy` for each point of run number `run` of `vars`. Past the last run, they are not `fresh`.
void add_run(kernel::Copies& copies, const kernel::Copy& copy, std::span<const Expr> vars, Expr run, int64_t length);

// Lowers each reduction that depends only on the team's variables to statements at the end of the shader's body.
// Members take turns at its points, and exchange their accumulators by shuffles and through shared memory. Other
// reductions become loops.
class TeamExpander final : public kernel::Expander {
 public:
  TeamExpander(Shader* shader, const Team& team) : shader_(shader), team_(team) {}

  kernel::Stores expand_stores(const kernel::Stores& stores, const kernel::Copies& copies);

 private:
  std::vector<Exprs> lower(Expr reduce, const kernel::Copies& copies) override;
  // One total for each copy, over every `members`th run of points from run `member` on.
  Exprs partial_sums(Expr reduce, const kernel::Copies& copies, Expr member, int64_t members);
  Exprs team_totals(Kind op, Exprs partials);
  // Combines the values of the members whose numbers differ only in the digit of weight `stride` and base `count`.
  Exprs combine_in_shared_memory(Kind op, const Exprs& values, int64_t stride, int64_t count);
  Exprs reduce_in_chunks(const kernel::Reduction& reduction, const kernel::Copy& copy);
  // The `number`th array of a type, which has at least `size` elements.
  int shared_array(Scalar type, size_t number, int64_t size);
  // `value` as it is now, for use after the shared arrays have changed.
  Expr kept(Expr value);

  Shader* shader_;
  Team team_;
  std::map<std::pair<Scalar, size_t>, int> shared_;
};

// `stores` with their reductions as loops.
kernel::Stores lower_serially(const kernel::Stores& stores);

}  // namespace canter::gpu
