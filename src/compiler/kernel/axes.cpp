// normalize_axes(): the same loops, cut where the indices are simplest. Axes of reductions are treated alike.
#include <algorithm>

#include "compiler/kernel/index.h"
#include "compiler/kernel/kernel.h"

namespace canter::kernel {
namespace {

constexpr int64_t kShortRow = 64;  // Elements.

// Puts `fresh` in the place of the adjacent variables `old`, which become `values`.
void replace_vars(Kernel& kernel, const Exprs& old, const Exprs& values, const Exprs& fresh) {
  Substitution replace([&](Expr node, std::span<const Expr> args) -> Expr {
    if (!node.is(Kind::Reduce)) return {};
    const Reduction reduction(node);
    Exprs vars(reduction.vars.begin(), reduction.vars.end());
    const auto first = std::ranges::find(vars, old[0]);
    if (first == vars.end()) return {};
    vars.insert(vars.erase(first, first + std::ssize(old)), fresh.begin(), fresh.end());
    return reduce(reduction.op, vars, {args[args.size() - 2]}, {args.back()});
  });
  for (size_t i = 0; i < old.size(); ++i) replace.set(old[i], values[i]);
  kernel.stores = substitute(kernel.stores, replace);

  auto axis = std::ranges::find(kernel.axes, old[0], &Axis::var);
  if (axis == kernel.axes.end()) return;
  const Axis::Order order = axis->order;
  axis = kernel.axes.erase(axis, axis + std::ssize(old));
  for (Expr var : fresh) axis = kernel.axes.insert(axis, {var, order}) + 1;
}

// The runs of nested variables that may be cut anew.
std::vector<Exprs> var_runs(const Kernel& kernel, const Exprs& nodes) {
  std::vector<Exprs> runs;
  const bool scans = std::ranges::any_of(nodes, [](Expr node) { return node.is(Kind::Scan); });
  for (size_t i = 0; i < kernel.axes.size(); ++i) {
    const Axis& axis = kernel.axes[i];
    if (i == 0 || axis.order != kernel.axes[i - 1].order) runs.emplace_back();
    if (!scans || axis.order != Axis::Order::Serial) runs.back().push_back(axis.var);
  }
  for (Expr node : nodes) {
    if (!node.is(Kind::Reduce) || !Reduction(node).is_simple()) continue;
    const auto vars = Reduction(node).vars;
    runs.emplace_back(vars.begin(), vars.end());
  }
  return runs;
}

// The size of the inner part that would rid `division` of `var`, or 0.
int64_t cut_for(Expr division, Expr var) {
  const Linear dividend(division[0]);
  const int64_t factor = std::abs(dividend.factor_of(var));
  if (factor == 0 || division->imm % factor != 0 || dividend.terms.size() > 3) return 0;
  const int64_t inner = division->imm / factor;
  if (inner == 1 || inner >= var.extent() || var.extent() % inner != 0) return 0;
  // It pays only if, with the inner part alone, the dividend stays within one multiple.
  Linear rest = dividend;
  rest.add(var, -dividend.factor_of(var));
  const Expr low = rest.build();
  const int64_t span = dividend.factor_of(var) * (inner - 1);
  const bool pays = floor_div(low->lo + std::min<int64_t>(span, 0), division->imm) ==
                    floor_div(low->hi + std::max<int64_t>(span, 0), division->imm);
  return pays || dividend.terms.size() == 1 ? inner : 0;
}

void cut(Kernel& kernel, Expr var, int64_t inner) {
  const Exprs parts = {kernel.pool->fresh_var(var.extent() / inner), kernel.pool->fresh_var(inner)};
  replace_vars(kernel, {var}, {parts[0] * inner + parts[1]}, parts);
}

bool split_one(Kernel& kernel) {
  const Exprs nodes = post_order(roots_of(kernel.stores));
  for (Expr node : nodes) {
    if (!node.is(Kind::FloorDiv) && !node.is(Kind::FloorMod)) continue;
    for (const Exprs& run : var_runs(kernel, nodes)) {
      for (Expr var : run) {
        const int64_t inner = cut_for(node, var);
        if (inner == 0) continue;
        cut(kernel, var, inner);
        return true;
      }
    }
  }
  return false;
}

bool move_together(const Kernel& kernel, const Exprs& nodes, Expr outer, Expr inner) {
  auto is_either = [&](Expr node) { return node == outer || node == inner; };
  if (std::ranges::any_of(roots_of(kernel.stores), is_either)) return false;
  return std::ranges::all_of(nodes, [&](Expr node) {
    if (node.is(Kind::Reduce) || std::ranges::none_of(node->args, is_either)) return true;
    if (!node.is(Kind::Sum)) return false;
    const Linear sum(node);
    return sum.factor_of(outer) == sum.factor_of(inner) * inner.extent();
  });
}

// Whether `node` asks if outer + something lies in a range, which can as well be asked of outer and inner together.
bool is_row_test(Expr node, Expr outer, Expr inner) {
  return node.is(Kind::InRange) && !node.uses(inner) && stride_of(node[0], outer) == 1;
}

// Joins a short innermost axis to the one before, where only the conditions of pads keep them apart.
bool join_short_rows(Kernel& kernel) {
  if (kernel.axes.size() < 2 || !kernel.is_parallel()) return false;
  const Expr outer = kernel.axes.end()[-2].var;
  const Expr inner = kernel.axes.back().var;
  const int64_t length = inner.extent();
  if (length >= kShortRow || length % 16 == 0) return false;
  const Exprs roots = roots_of(kernel.stores);
  const Exprs others = post_order(roots, [&](Expr node) { return !is_row_test(node, outer, inner); });
  Exprs checked;
  std::ranges::remove_copy_if(others, std::back_inserter(checked),
                              [&](Expr node) { return is_row_test(node, outer, inner); });
  if (!move_together(kernel, checked, outer, inner)) return false;

  const Expr joined = kernel.pool->fresh_var(outer.extent() * length);
  Substitution widen([&](Expr node, std::span<const Expr> args) {
    return is_row_test(node, outer, inner) ? in_range((args[0] - outer) * length + joined, node->imm * length) : Expr();
  });
  kernel.stores = substitute(kernel.stores, widen);
  replace_vars(kernel, {outer, inner}, {kernel.pool->index(0), joined}, {joined});
  return true;
}

bool join_one(Kernel& kernel) {
  const Exprs nodes = post_order(roots_of(kernel.stores));
  for (const Exprs& run : var_runs(kernel, nodes)) {
    for (size_t first = 0; first + 1 < run.size(); ++first) {
      Exprs old = {run[first]};
      int64_t extent = run[first].extent();
      for (size_t i = first + 1; i < run.size() && move_together(kernel, nodes, run[i - 1], run[i]); ++i) {
        old.push_back(run[i]);
        extent *= run[i].extent();
      }
      if (old.size() == 1) continue;
      Exprs values(old.size(), kernel.pool->index(0));
      values.back() = kernel.pool->fresh_var(extent);
      replace_vars(kernel, old, values, {values.back()});
      return true;
    }
  }
  return false;
}

}  // namespace

bool split_var(Kernel& kernel, Expr var, int64_t inner) {
  const auto holds = [&](const Exprs& run) { return std::ranges::find(run, var) != run.end(); };
  if (inner >= var.extent() || std::ranges::none_of(var_runs(kernel, post_order(roots_of(kernel.stores))), holds))
    return false;
  cut(kernel, var, inner);
  return true;
}

void normalize_axes(Kernel& kernel) {
  while (kernel.pool->var_count() < kMaxVars / 3 && split_one(kernel)) {
  }
  while (kernel.pool->var_count() < kMaxVars / 2 && (join_one(kernel) || join_short_rows(kernel))) {
  }
}

}  // namespace canter::kernel
