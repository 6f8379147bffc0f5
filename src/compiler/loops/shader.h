// A function of the loop IR as a GPU calls it: once for each invocation of each workgroup.
#pragma once

#include <array>

#include "compiler/loops/function.h"

namespace canter::gpu {

using namespace loops;

constexpr int kWidestAccess = 16;  // Bytes.

struct Shader : loops::Function {
  Shader(std::shared_ptr<kernel::Pool> owner, int arguments, int64_t groups, int64_t group_size, Config config);

  int add_array(MemorySpace space, Scalar type, int64_t size) {
    return add_buffer({.space = space, .type = type, .size = size});
  }
  // Shared memory of 32-bit elements, where `width` aligned neighbours are one access.
  int add_vectors(Scalar type, int64_t size, int width = 4);
  int add_matrix(MatrixRole role, Scalar type, const MatrixShape& shape);
  // An element of an array, as it is when the statement starts.
  Expr read(int array, Expr index) const;
  kernel::Store write(int array, Expr index, Expr value) const { return {array, index, value, pool->boolean(true)}; }
  // Binds each of `vars` to its digit of `position`, which may run past their points. Returns whether it does not.
  static Expr bind(const Exprs& vars, Expr position, Block& block);
  // A schedule writes the body of one invocation. This puts it inside the loops over workgroups and invocations.
  Shader with_parallel_loops() &&;

  Expr group, invocation;  // Variables for where the invocation is.
  // If not 0, each subgroup is this many consecutive invocations. Matrices, shuffles and subgroup barriers need that.
  int64_t subgroup_size = 0;
  std::array<Expr, 2> parameters;  // Variables for those of the launch, or null.
};

// The shaders that do one step's work, and their launches, in order.
struct Job {
  struct Launch {
    size_t shader = 0;
    std::vector<int> buffers;  // The step's, or past them the job's scratch buffers.
    int64_t groups = 1;
    double operations = 0;
    std::array<uint32_t, 2> parameters = {};
  };

  // Returns its number as a buffer.
  int add_scratch(int64_t bytes);
  // Adds a shader with one launch for all its groups, on the first buffers.
  Launch& add(Shader shader, double operations);

  int buffer_count = 0;            // Of the step.
  std::vector<int> misalignments;  // For each of those, how many bytes past a multiple of kWidestAccess it starts.
  std::vector<int64_t> scratch_bytes;
  std::vector<Shader> shaders;
  std::vector<Launch> launches;
};

}  // namespace canter::gpu
