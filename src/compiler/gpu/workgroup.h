// Pieces of the schedules whose invocations work together through shared memory.
#pragma once

#include <algorithm>
#include <bit>

#include "compiler/gpu/schedule.h"

namespace canter::gpu {

// Bytes of shared memory that a workgroup may take and still leave room for others on its core.
inline int64_t shared_budget(const Target& target) { return std::min<int64_t>(target.gpu.shared_bytes, 32768); }

// The invocations of a workgroup that needs up to 128 bytes of shared memory for each.
inline int64_t roomy_group(const Target& target) {
  return std::min(full_group(target), shared_budget(target) >= 32768 ? int64_t{256} : 128);
}

inline int64_t next_power_of_two(int64_t x) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(x))); }

// The step's buffers and the scratch so far.
inline int buffers_in(const Job& job) { return job.buffer_count + static_cast<int>(job.scratch_bytes.size()); }

// A register of the invocation, which holds its value from one statement to the next.
class Variable {
 public:
  Variable(Shader& shader, Scalar type)
      : array_(shader.add_array(MemorySpace::Private, type, 1)), value_(shader.read(array_, shader.pool->index(0))) {}

  Expr operator*() const { return value_; }
  kernel::Store becomes(Expr value) const { return {array_, value.pool().index(0), value, value.pool().boolean(true)}; }

 private:
  int array_;
  Expr value_;
};

inline Statement write_all(kernel::Stores stores) { return {.stores = std::move(stores)}; }

// Adds a statement that sets a new variable to `value`, and returns what reads it.
Expr keep(Shader& shader, Block& block, Expr value);

struct TeamScan {
  Expr before;  // The values of the team's earlier members, combined.
  Expr total;
};

// Teams are `team_size` consecutive invocations, a power of two. All invocations must run the statements, once.
TeamScan scan_over_team(Shader& shader, Block& block, Kind op, Expr value, int64_t team_size);

}  // namespace canter::gpu
