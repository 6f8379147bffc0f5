#include "compiler/gpu/accumulators.h"

#include "compiler/kernel/index.h"

namespace canter::gpu {

Block multiply_in_steps(Accumulators& sums, const Stager& lhs, const Stager& rhs, Expr step) {
  const Expr next = kernel::min_index(step + 1, step.extent() - 1);
  Block each_step = {lhs.commit(), rhs.commit(), barrier(), lhs.fetch(next), rhs.fetch(next)};
  if (!lhs.tile().first_word->vars.any()) each_step.insert(each_step.begin(), barrier());
  append(each_step, sums.add_product(lhs.tile(), rhs.tile()));

  Block block = {lhs.fetch(step.like(0)), rhs.fetch(step.like(0))};
  append(block, sums.clear());
  append(block, for_all(step, std::move(each_step)));
  return block;
}

kernel::Stores finish_run(const kernel::Stores& stores, const Stretch& rows, Expr row, const Stretch& columns,
                          Expr first_column, int64_t length, const SetTotals& set_totals) {
  kernel::Stores finished;
  for (int64_t i = 0; i < length; ++i) {
    kernel::Substitution at;
    rows.place(at, row);
    columns.place(at, first_column + i, length);
    set_totals(at, i);
    for (kernel::Store& store : substitute(stores, at)) {
      store.guard = store.guard & rows.contains(row) & columns.contains(first_column + i);
      finished.push_back(store);
    }
  }
  return finished;
}

}  // namespace canter::gpu
