#include "compiler/kernel/contraction.h"

#include <algorithm>

#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::kernel {

int64_t Contraction::m_size() const { return product(extents_of(m)); }

int64_t Contraction::n_size() const { return product(extents_of(n)); }

bool Contraction::is_gemm() const { return std::min(m_size(), n_size()) > kUnrolledPoints; }

std::optional<Contraction> find_contraction(const Kernel& kernel) {
  const Exprs reductions = outermost_reductions(roots_of(kernel.stores));
  if (reductions.size() != 1 || bytes_of(reductions[0]->type) < 4 || !kernel.is_parallel()) return std::nullopt;
  const Reduction reduction(reductions[0]);
  const Expr term = reduction.values[0];
  const bool is_product = term.is(Kind::Mul) || (term->kind >= Kind::WideMul && term->kind <= Kind::MulQuads);
  if (reduction.op != Kind::Add || !is_product || term->reduces) return std::nullopt;

  Contraction found = {.reduce = reductions[0], .multiply = term->kind, .lhs = term[0], .rhs = term[1]};
  found.k.assign(reduction.vars.begin(), reduction.vars.end());
  for (const Axis& axis : kernel.axes) {
    const bool in_lhs = found.lhs.uses(axis.var);
    const bool in_rhs = found.rhs.uses(axis.var);
    Exprs& role = in_lhs == in_rhs ? found.batch : (in_lhs ? found.m : found.n);
    role.push_back(axis.var);
  }
  return found;
}

}  // namespace canter::kernel
