// The process's worker threads. Kernels, routines and the compiler all share them.
#pragma once

#include <cstdint>

namespace canter {

// How many threads work on a parallel loop, the caller included: CANTER_THREADS if that is set, and otherwise the
// CPUs that the affinity mask and the container's quota allow.
int thread_count();

using RangeFunction = void (*)(const void* context, int64_t begin, int64_t end);

// parallel_for, for a plain function.
void run_in_parallel(int64_t tasks, int64_t grain, RangeFunction function, const void* context);

// Calls `body(begin, end)` on disjoint ranges that cover [0, tasks), and returns when all have finished. `grain` is
// the fewest tasks worth handing to a thread; 0 asks for one even share per thread. Thread i starts on the i-th share
// every time, so that its cache stays warm, and then helps with the others. An exception from `body` is rethrown here.
// Loops of several threads share the workers equally, and a loop inside another is done by its caller alone.
template <typename Body>
void parallel_for(int64_t tasks, int64_t grain, const Body& body) {
  if (tasks <= 0) return;
  if (tasks <= grain || tasks == 1) {
    body(int64_t{0}, tasks);
    return;
  }
  run_in_parallel(
      tasks, grain,
      [](const void* context, int64_t begin, int64_t end) { (*static_cast<const Body*>(context))(begin, end); }, &body);
}

}  // namespace canter
