#include "compiler/loops/shader.h"

#include <numeric>

#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::gpu {

Shader::Shader(std::shared_ptr<kernel::Pool> owner, int arguments, int64_t groups, int64_t group_size, Config config)
    : Function(std::move(owner), arguments, std::move(config)),
      group(pool->fresh_var(groups)),
      invocation(pool->fresh_var(group_size)) {}

int Shader::add_vectors(Scalar type, int64_t size, int width) {
  return add_buffer(
      {.space = MemorySpace::Workgroup, .type = type, .size = kernel::round_up(size, width), .vector_width = width});
}

int Shader::add_matrix(MatrixRole role, Scalar type, const MatrixShape& shape) {
  const int64_t rows = role == MatrixRole::Rhs ? shape.k : shape.m;
  const int64_t columns = role == MatrixRole::Lhs ? shape.k : shape.n;
  return add_buffer({.space = MemorySpace::Matrix, .type = type, .size = rows * columns, .role = role, .rows = rows});
}

Expr Shader::read(int array, Expr index) const {
  const Buffer& chosen = buffers[array];
  return load(array, chosen.type, chosen.size, index, true);
}

Expr Shader::bind(const Exprs& vars, Expr position, Block& block) {
  const Ints extents = kernel::extents_of(vars);
  const Exprs digits = kernel::unflatten(kernel::min_index(position, product(extents) - 1), extents);
  for (size_t i = 0; i < vars.size(); ++i) block.push_back(let(vars[i], digits[i]));
  return in_range(position, product(extents));
}

Shader Shader::with_parallel_loops() && {
  body = {
      parallel_for(LoopKind::Workgroups, group, {parallel_for(LoopKind::Invocations, invocation, std::move(body))})};
  return std::move(*this);
}

int Job::add_scratch(int64_t bytes) {
  scratch_bytes.push_back(bytes);
  return buffer_count + static_cast<int>(scratch_bytes.size()) - 1;
}

Job::Launch& Job::add(Shader shader, double operations) {
  Launch launch{shaders.size(), std::vector<int>(shader.argument_count), shader.group.extent(), operations};
  std::iota(launch.buffers.begin(), launch.buffers.end(), 0);
  shaders.push_back(std::move(shader).with_parallel_loops());
  return launches.emplace_back(std::move(launch));
}

}  // namespace canter::gpu
