// From kernels to shaders.
#pragma once

#include "abi/program.h"
#include "compiler/loops/shader.h"

namespace canter::gpu {

// The invocations of a workgroup that has no reason to be smaller.
inline int64_t full_group(const Target& target) { return target.gpu.invocations >= 256 ? 256 : 128; }

// The most trips of a loop that an invocation makes in one launch. Some drivers end longer loops without a word.
constexpr int64_t kMostTrips = 16384;

// A power of two: fewer than that, where each trip has the loops of elementary functions in it.
int64_t trips_at_once(const kernel::Kernel& kernel);

// Adds what runs the kernel, whose buffers are the job's first ones. It adds expressions to the kernel's pool.
// A kernel of a chain takes the number of its tile as the second parameter of each launch.
void schedule(const kernel::Kernel& kernel, const Target& target, Job& job);

// The same for a kernel whose axes are all parallel.
void schedule_parallel(const kernel::Kernel& kernel, const Target& target, Job& job);

// A scatter: its updates are sorted by where they go, and those for one place are then applied in their order.
void schedule_scatter(const kernel::Kernel& kernel, const Target& target, Job& job);

// Orders rows of unsigned keys, stably.
class Sorter {
 public:
  Sorter(Scalar type, int64_t rows, int64_t length, Job& job);

  // `key` is an expression in `pool`, of a row and a place in it.
  void sort(const std::shared_ptr<kernel::Pool>& pool, const std::function<Expr(Expr row, Expr place)>& key,
            const Target& target);
  // Afterwards: the key that is at a rank in its row, and the place that it came from.
  Expr key_at(Expr row, Expr rank) const;
  Expr place_at(Expr row, Expr rank) const;
  int buffer_count() const { return places_ + 1; }

 private:
  Job& job_;
  Scalar type_;
  int64_t rows_, length_;
  int64_t pitch_;  // A power of two.
  int64_t size_;
  int keys_, places_;
};

// The routine routine_name::kSort, for a step's `config` and `specs`.
void schedule_sort(const RoutineStep& step, const Target& target, Job& job);

}  // namespace canter::gpu
