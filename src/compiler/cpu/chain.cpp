#include "compiler/cpu/chain.h"

#include <algorithm>

#include "compiler/cpu/schedule.h"

namespace canter::cpu {
namespace {

// Numbers the buffers of the chain's kernels: its own slots first, and then its tiles, which `tiles` collects.
std::vector<int> number_buffers(const plan::Step& chain, const plan::Step& step, std::vector<plan::Slot>& tiles) {
  std::vector<int> numbers;
  for (const plan::Slot& slot : step.slots) {
    auto number = std::ranges::find(chain.slots, slot) - chain.slots.begin();
    if (number == std::ssize(chain.slots)) {
      if (std::ranges::find(tiles, slot) == tiles.end()) tiles.push_back(slot);
      number += std::ranges::find(tiles, slot) - tiles.begin();
    }
    numbers.push_back(static_cast<int>(number));
  }
  return numbers;
}

// Makes the statements of one procedure those of another, which runs all their tasks itself.
void adopt(Block& block, const Procedure& from, Procedure& to) {
  for (Statement& statement : block) {
    statement.loop = LoopKind::Serial;
    if (statement.form == Statement::Form::Call)
      statement.callee = to.add_microkernel(from.microkernels[statement.callee]);
    for (Block& body : statement.bodies) adopt(body, from, to);
  }
}

// The body of `part`, for all its tasks, as a piece of `whole`. Its scratch starts at `scratch_start`.
Block absorb(Procedure& whole, Procedure part, int64_t scratch_start) {
  for (size_t i = whole.buffers.size(); i < part.buffers.size(); ++i) {
    whole.buffers.push_back({.space = MemorySpace::Scratch, .offset = scratch_start + part.buffers[i].offset});
  }
  whole.scratch_bytes = std::max(whole.scratch_bytes, scratch_start + part.scratch_bytes);
  whole.configs.insert(whole.configs.end(), part.configs.begin(), part.configs.end());
  adopt(part.body, part, whole);
  return {scope(std::move(part.body))};
}

}  // namespace

kernel::Fingerprint chain_fingerprint(const plan::Plan& plan, const plan::Step& chain) {
  std::vector<int64_t> words = {std::ssize(chain.slots)};
  std::vector<plan::Slot> tiles;
  for (const plan::Step& step : chain.bodies[0]) {
    const kernel::Fingerprint print = fingerprint(*step.kernel);
    words.insert(words.end(), {static_cast<int64_t>(print.low), static_cast<int64_t>(print.high)});
    for (int number : number_buffers(chain, step, tiles)) words.push_back(number);
  }
  for (const plan::Slot& tile : tiles) words.push_back(plan.storages[tile.storage].bytes);
  return kernel::fingerprint(words);
}

Procedure schedule_chain(const plan::Plan& plan, const plan::Step& chain, const Target& target) {
  const std::vector<plan::Step>& steps = chain.bodies[0];
  Procedure whole(std::make_shared<kernel::Pool>(), static_cast<int>(chain.slots.size()), {"chain"});
  kernel::Pool& pool = *whole.pool;
  std::vector<plan::Slot> tiles;
  for (const plan::Step& step : steps) number_buffers(chain, step, tiles);
  for (const plan::Slot& tile : tiles) whole.add_scratch(plan.storages[tile.storage].bytes);
  const int64_t scratch_start = whole.scratch_bytes;

  Target alone = target;
  alone.threads = 1;
  std::vector<std::pair<Expr, Block>> parts;
  int vars = 0;
  for (const plan::Step& step : steps) {
    pool.reuse_vars(0);
    kernel::Kernel kernel = import_kernel(*step.kernel, whole.pool, number_buffers(chain, step, tiles));
    kernel.buffer_count = static_cast<int>(whole.buffers.size());
    parts.emplace_back(kernel.tile, absorb(whole, schedule(kernel, alone), scratch_start));
    vars = std::max(vars, pool.var_count());
  }
  pool.reuse_vars(vars);
  const Expr task = pool.fresh_var(steps[0].kernel->tile.extent());
  Block body;
  for (auto& [tile, block] : parts) body.push_back(let(tile, task, std::move(block)));
  whole.body = {whole.for_tasks(task, std::move(body))};
  return whole;
}

}  // namespace canter::cpu
