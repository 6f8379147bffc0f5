// Reductions on a GPU: by one invocation, or by a team of them.
#pragma once

#include <map>

#include "compiler/kernel/expander.h"
#include "compiler/loops/shader.h"

namespace canter::gpu {

// The invocations of a workgroup that work on one point.
struct Team {
  int64_t size = 1;
  Expr number;             // In the workgroup.
  Expr member;             // The invocation's number in the team.
  kernel::VarSet vars;     // Those that are the same for all members.
  bool subgroups = false;  // It is the whole workgroup, and may sum over subgroups.
};

// The order in which to go through a reduction's variables, and how many steps use one word of its largest operand.
struct Walk {
  explicit Walk(Expr reduce);

  Exprs vars;
  int64_t run = 1;
};

// Lowers each reduction that depends only on the team's variables to statements at the end of the shader's body.
// Members take turns at its points, and exchange their accumulators through shared memory. Other reductions become
// loops.
class TeamExpander final : public kernel::Expander {
 public:
  TeamExpander(Shader* shader, const Team& team) : shader_(shader), team_(team) {}

  kernel::Stores expand_stores(const kernel::Stores& stores, const kernel::Copies& copies);

 private:
  std::vector<Exprs> lower(Expr reduce, const kernel::Copies& copies) override;
  // One total for each copy, over every `members`th run of points from run `member` on.
  Exprs partial_sums(Expr reduce, const kernel::Copies& copies, Expr member, int64_t members);
  Expr team_total(Kind op, Expr partial);
  Exprs reduce_in_chunks(const kernel::Reduction& reduction, const kernel::Copy& copy);
  int shared_array(Scalar type, size_t number);
  // `value` as it is now, for use after the shared arrays have changed.
  Expr kept(Expr value);

  Shader* shader_;
  Team team_;
  std::map<std::pair<Scalar, size_t>, int> shared_;
};

// `stores` with their reductions as loops.
kernel::Stores lower_serially(const kernel::Stores& stores);

}  // namespace canter::gpu
