#include "compiler/cpu/any_length.h"

#include <algorithm>

#include "compiler/cpu/nest.h"
#include "compiler/cpu/vector_cost.h"
#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

constexpr int64_t kAnyLength = int64_t{1} << 40;  // No real kernel is this long.

}  // namespace

std::shared_ptr<const kernel::Kernel> for_any_length(const kernel::Kernel& kernel, const Target& target) {
  if (kernel.axes.size() != 1 || kernel.in_place) return nullptr;
  const Expr var = kernel.axes[0].var;
  const Exprs roots = roots_of(kernel.stores);
  const bool plain = std::ranges::all_of(kernel::post_order(roots), [&](Expr node) {
    const bool indexes = std::ranges::find(node->args, var) != node->args.end();
    return !node->reduces && (!indexes || (node.is(Kind::Load) && LoadView(node).size >= var.extent()));
  });
  const bool in_order =
      std::ranges::all_of(kernel.stores, [&](const kernel::Store& store) { return store.index == var; });
  if (!plain || !in_order) return nullptr;

  auto general = std::make_shared<kernel::Kernel>();
  const Expr element = general->pool->var(0, kAnyLength);
  kernel::Substitution open([&](Expr node, std::span<const Expr> args) {
    if (args.empty()) return import_leaf(*general->pool, node);
    return node.is(Kind::Load) && node[0] == var ? load(static_cast<int>(node->imm), node->type, kAnyLength, element)
                                                 : Expr();
  });
  open.set(var, element);
  general->buffer_count = kernel.buffer_count;
  general->axes = {{element}};
  general->stores = substitute(kernel.stores, open);
  return var.extent() >= lanes_for(target, roots_of(general->stores), element) ? general : nullptr;
}

Procedure schedule_any_length(const kernel::Kernel& general, const Target& target) {
  kernel::Pool& pool = *general.pool;
  const int lanes = lanes_for(target, roots_of(general.stores), general.axes[0].var);
  Procedure procedure(general.pool, general.buffer_count, {"any-length"});
  const Expr length = procedure.length = pool.fresh_var(kAnyLength);
  const Expr step = pool.fresh_var(kAnyLength / lanes);
  const Expr lane = pool.fresh_var(lanes);
  const Expr start = kernel::max_index(kernel::min_index(step * lanes, length - lanes), pool.index(0));
  kernel::Substitution place(general.axes[0].var, start + lane);
  const Nest nest = build_nest(target, {{lane, lanes}}, substitute(general.stores, place));
  procedure.body = {for_range(step, pool.index(0), floor_div(length + (lanes - 1), lanes), nest.write)};
  return procedure;
}

}  // namespace canter::cpu
