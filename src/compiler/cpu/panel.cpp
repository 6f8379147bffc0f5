#include "compiler/cpu/panel.h"

#include "compiler/cpu/microkernels.h"
#include "compiler/cpu/schedule.h"
#include "compiler/cpu/vector_cost.h"
#include "compiler/kernel/index.h"

namespace canter::cpu {

double packing_cost(Expr element, Expr var, int lanes) {
  double cost = 0;
  for (Expr node : kernel::post_order({element})) {
    if (node.uses(var)) cost += is_load(node) ? load_cost(node, var, lanes) : cost_of(node);
  }
  return 2 + cost * static_cast<double>(kernel::round_up(var.extent(), lanes)) / static_cast<double>(var.extent());
}

Block pack_by_columns(const Target& target, const Panel& panel, const PanelElement& element) {
  kernel::Pool& pool = panel.step.pool();
  const int lanes = target.lanes(panel.type);
  const int64_t pitch = int64_t{lanes} * panel.vectors;
  auto store = [&](Expr index, Expr value) {
    return kernel::Stores{{panel.buffer, panel.start + index, value, pool.boolean(true)}};
  };
  Block block;
  if (panel.width < pitch) {  // Stale numbers in the unused lanes could be subnormal, and so slow.
    const Expr position = pool.fresh_var(panel.steps * pitch);
    block = build_nest(target, {{position, lanes}}, store(position, pool.constant(panel.type, 0))).loops();
  }
  const Expr column = pool.fresh_var(panel.width);
  const Expr value = with_prefetch(element(column), panel.k_loops.back().var, 16);
  std::vector<Loop> loops = panel.k_loops;
  loops.push_back({column, lanes_within(target, lanes, panel.width)});
  if (panel.width % lanes == 0 && kernel::code_size({value}) * panel.width / lanes <= 32)
    loops.back().copies = static_cast<int>(panel.width / lanes);
  append(block, build_nest(target, loops, store(panel.step * pitch + column, value)).loops());
  return block;
}

Block pack_by_k(Procedure& procedure, const Target& target, const Panel& panel, const PanelElement& element) {
  kernel::Pool& pool = *procedure.pool;
  const int lanes = target.lanes(panel.type);
  const int stage = procedure.add_scratch(lanes * kStageStride * bytes_of(panel.type));
  const Expr vector = loop_var(pool, panel.vectors);
  const Expr lane = pool.fresh_var(lanes);
  const Expr value = element(kernel::min_index(vector * lanes + lane, panel.width - 1));
  std::vector<Loop> loops = {{lane}};
  loops.insert(loops.end(), panel.k_loops.begin(), panel.k_loops.end());
  loops.back().lanes = lanes_within(target, lanes, loops.back().var.extent());
  Block block =
      build_nest(target, loops, {{stage, lane * kStageStride + panel.step, value, pool.boolean(true)}}).loops();
  block.push_back(
      {.form = Statement::Form::Call,
       .end = pool.index(kernel::ceil_div(panel.steps, lanes)),
       .callee = procedure.add_microkernel({Microkernel::Job::Transpose, panel.type, panel.vectors}),
       .pointers = {{stage, panel.type, pool.index(0)}, {panel.buffer, panel.type, panel.start + vector * lanes}}});
  return for_all(vector, std::move(block));
}

}  // namespace canter::cpu
