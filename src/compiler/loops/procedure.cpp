#include "compiler/loops/procedure.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/kernel/index.h"

namespace canter::cpu {

int Procedure::add_scratch(int64_t bytes) {
  const int buffer = add_buffer({.space = MemorySpace::Scratch, .offset = scratch_bytes});
  scratch_bytes += kernel::round_up(bytes, 64);
  return buffer;
}

int Procedure::add_microkernel(Microkernel microkernel) {
  if (std::ranges::find(microkernels, microkernel) == microkernels.end()) microkernels.push_back(microkernel);
  return static_cast<int>(std::ranges::find(microkernels, microkernel) - microkernels.begin());
}

Statement Procedure::for_tasks(Expr task, Block task_body) {
  if (!task.is(Kind::Var)) return scope(std::move(task_body));
  tasks = task.extent();
  return parallel_for(LoopKind::Tasks, task, std::move(task_body));
}

std::string to_string(const Procedure& procedure) {
  return fmt::format("{} tasks, grain {}, {} bytes of scratch\n{}", procedure.tasks, procedure.grain,
                     procedure.scratch_bytes, loops::to_string(procedure));
}

}  // namespace canter::cpu
