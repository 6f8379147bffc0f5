#include "compiler/gpu/key_tiles.h"

#include <algorithm>

#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

// An axis that does not wrap around within the tile takes the values between those of its first row and its last.
std::vector<kernel::RowSpan> row_spans(const Stretch& rows) {
  kernel::Substitution first;
  kernel::Substitution last;
  rows.place(first, rows.first.like(0));
  rows.place(last, rows.first.like_bits(rows.length - 1));
  std::vector<kernel::RowSpan> spans;
  int64_t period = rows.count();
  for (Expr var : rows.vars) {
    const bool wraps = !spans.empty() && period % rows.length != 0;
    spans.push_back({var, wraps ? var.like(0) : first(var), wraps ? var.like_bits(var->hi) : last(var)});
    period /= var.extent();
  }
  return spans;
}

// Raises the loop's word unless `can_skip` holds for each of the tile's rows, or for each key.
Block check_skipping(Shader& shader, const KeyLoop& loop, Expr can_skip) {
  kernel::Pool& pool = *shader.pool;
  const int64_t invocations = shader.invocation.extent();
  const Stretch all_keys = {loop.attention.k, pool.index(0)};
  const bool is_of_keys = std::ranges::any_of(all_keys.vars, [&](Expr key) { return can_skip.uses(key); });
  const Expr trip = loop_var(pool, is_of_keys ? kernel::ceil_div(all_keys.count(), invocations) : 1);
  Block block;
  kernel::Substitution at;
  loop.rows.place(at, loop.row);
  all_keys.place(at, trip * invocations + shader.invocation);
  if (loop.attention.maximum) at.set(loop.attention.maximum, loop.maximum(block));
  const kernel::Store raise = {loop.array, loop.word, pool.constant(Scalar::I32, 1), ~at(can_skip)};
  append(block, for_all(trip, {atomic_write(Kind::Or, {raise})}));
  return block;
}

}  // namespace

Expr KeyTiles::at(Expr step) const { return floor_mod(first + step, all); }

void add_key_loop(Shader& shader, const KeyLoop& loop, const std::function<Block(const KeyTiles&)>& visit) {
  kernel::Pool& pool = *shader.pool;
  const kernel::VisibleKeys visible = visible_keys(loop.attention, row_spans(loop.rows));
  const int64_t all = kernel::ceil_div(loop.attention.k.back().extent(), loop.keys);
  const Expr first = kernel::min_index(floor_div(visible.begin, loop.keys), all - 1);
  const Expr count = kernel::clamp_index(floor_div(visible.end + (loop.keys - 1), loop.keys) - first, 0, all);
  if (visible.can_skip.is_constant(1) || count.is_constant(all)) return append(shader.body, visit({first, count, all}));

  const Expr round = pool.fresh_var(2);
  const Expr is_first = in_range(round, 1);
  const Expr lowered = pool.constant(Scalar::I32, 0);
  const Expr must_go_on = unequal(shader.read(loop.array, loop.word), lowered);
  const auto choose = [&](Expr condition, Expr a, Expr b) {
    return known_index(select(condition, from_index(a, Scalar::I32), from_index(b, Scalar::I32)), 2 * all);
  };
  const KeyTiles tiles = {pool.fresh_var(2 * all), pool.fresh_var(all + 1), all};
  Block each_round = {barrier(), let(tiles.first, choose(is_first, first, first + count)),
                      let(tiles.count, choose(is_first, count, choose(must_go_on, -count + all, pool.index(0)))),
                      barrier()};
  append(each_round, visit(tiles));
  each_round.push_back(if_then(is_first, check_skipping(shader, loop, visible.can_skip)));
  shader.body.push_back({.stores = {{loop.array, loop.word, lowered, in_range(shader.invocation, 1)}}});
  append(shader.body, for_all(round, std::move(each_round)));
}

}  // namespace canter::gpu
