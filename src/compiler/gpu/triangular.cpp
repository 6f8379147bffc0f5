// A workgroup for each matrix, whose lower triangle it first loads. An invocation has a row, and a column is one step.
//
//   Cholesky, left-looking:
//     for each column j:
//       rows from j on:  L[i][j] = (A[i][j] - L[i][:j] . L[j][:j]) / L[j][j]   // Each works out L[j][j] too.
//       barrier
//
//   Forward substitution, for a few columns of B at once:
//     for each column j of L:
//       row j:  X[j] = rest / L[j][j]
//       barrier
//       later rows:  rest -= L[i][j] * X[j]
#include "compiler/gpu/triangular.h"

#include <cmath>

#include "compiler/gpu/workgroup.h"
#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;

constexpr int64_t kLargestOrder = 64;

int64_t order_of(const RoutineStep& step) { return step.specs[0].shape.back(); }
Scalar type_of(const RoutineStep& step) { return step.specs[0].dtype == DType::F64 ? Scalar::F64 : Scalar::F32; }
int64_t triangle_size(int64_t order) { return order * (order + 1) / 2; }

// Runs `body` for each element of a matrix, with neighbouring invocations on neighbouring elements.
void for_each_element(Shader& shader, int64_t order, const std::function<kernel::Store(Expr row, Expr column)>& store) {
  const int64_t group_size = shader.invocation.extent();
  const Expr turn = loop_var(*shader.pool, ceil_div(order * order, group_size));
  const Exprs place = {shader.pool->fresh_var(order), shader.pool->fresh_var(order)};
  Block body;
  const Expr exists = Shader::bind(place, turn * group_size + shader.invocation, body);
  body.push_back(if_then(exists, {write_all({store(place[0], place[1])})}));
  append(shader.body, for_all(turn, std::move(body)));
}

// The lower triangle of one of the first argument's matrices, packed by rows into shared memory.
class Triangle {
 public:
  Triangle(Shader& shader, const RoutineStep& step, Expr matrix)
      : shader_(shader),
        size_(triangle_size(order_of(step))),
        array_(shader.add_array(MemorySpace::Workgroup, type_of(step), size_)) {
    const int64_t order = order_of(step);
    for_each_element(shader, order, [&](Expr row, Expr column) {
      const Expr element =
          load(0, type_of(step), product(step.specs[0].shape), (matrix * order + row) * order + column);
      return write(row, column, element, in_range(row - column, order));
    });
    shader.body.push_back(barrier());
  }

  Expr at(Expr row, Expr column) const { return shader_.read(array_, index_of(row, column)); }
  kernel::Store write(Expr row, Expr column, Expr value, Expr guard) const {
    return {array_, index_of(row, column), value, guard};
  }

 private:
  Expr index_of(Expr row, Expr column) const {
    const Expr number = from_index(row, Scalar::I32);
    return known_index((number * (number + 1)) >> 1, triangle_size(row->hi) + 1) + column;
  }

  const Shader& shader_;
  int64_t size_;
  int array_;
};

}  // namespace

bool fits_workgroup(const RoutineStep& step, const Target& target) {
  if (step.config != "real" || order_of(step) > kLargestOrder) return false;
  return (triangle_size(order_of(step)) + full_group(target)) * bytes_of(type_of(step)) <= target.gpu.shared_bytes;
}

void schedule_cholesky(const RoutineStep& step, const Target& /*target*/, Job& job) {
  const int64_t order = order_of(step);
  const int64_t elements = product(step.specs[0].shape);
  Shader shader(std::make_shared<kernel::Pool>(), job.buffer_count, elements / (order * order),
                kernel::round_up(order, 32), {"cholesky"});
  kernel::Pool& pool = *shader.pool;
  const Scalar type = type_of(step);
  const Triangle factor(shader, step, shader.group);
  // The triangle keeps A's own diagonal, which all rows read.
  const int diagonal = shader.add_array(MemorySpace::Workgroup, type, order);

  const Expr row = kernel::min_index(shader.invocation, order - 1);
  const Expr column = pool.fresh_var(order);
  const Expr k = pool.fresh_var(order);
  const Expr weight = factor.at(column, k);
  const Exprs rests = fold_results(k, column, 1, {factor.at(row, column), factor.at(column, column)},
                                   {mul_add(-factor.at(row, k), weight, pool.placeholder(k, 0, type)),
                                    mul_add(-weight, weight, pool.placeholder(k, 1, type))});
  const Expr nan = pool.real(type, NAN);
  const Expr pivot = select(rests[1] > nan.like(0), unary(Kind::Sqrt, rests[1]), nan);
  const Expr is_diagonal = in_range(row - column, 1);
  const Expr has_work = in_range(shader.invocation, order) & in_range(row - column, order);
  const Statement finish_column =
      write_all({factor.write(row, column, rests[0] / pivot, ~is_diagonal), {diagonal, column, pivot, is_diagonal}});
  append(shader.body, for_all(column, {if_then(has_work, {finish_column}), barrier()}));

  // A pivot that is not positive makes all later ones NaN.
  const Expr is_definite = shader.read(diagonal, pool.index(order - 1)) > nan.like(0);
  for_each_element(shader, order, [&](Expr i, Expr j) {
    const Expr lower = select(in_range(i - j, 1), shader.read(diagonal, i), factor.at(i, kernel::min_index(j, i)));
    const Expr element = select(in_range(i - j, order), lower, nan.like(0));
    return shader.write(1, (shader.group * order + i) * order + j, select(is_definite, element, nan));
  });
  job.add(std::move(shader), static_cast<double>(elements) * static_cast<double>(4 * order));
}

void schedule_lower_solve(const RoutineStep& step, const Target& target, Job& job) {
  const int64_t order = order_of(step);
  const int64_t elements = product(step.specs[1].shape);
  const int64_t columns = step.specs[1].shape.back();
  const int64_t width = std::min(columns, full_group(target) / order);  // Columns of B in one workgroup.
  const int64_t blocks = ceil_div(columns, width);
  Shader shader(std::make_shared<kernel::Pool>(), job.buffer_count, elements / (order * columns) * blocks,
                kernel::round_up(order * width, 32), {"lower-solve", {{"width", width}}});
  const Scalar type = type_of(step);
  const Expr matrix = floor_div(shader.group, blocks);
  const Triangle lower(shader, step, matrix);
  const int solved = shader.add_array(MemorySpace::Workgroup, type, order * width);

  const Expr row = kernel::min_index(floor_div(shader.invocation, width), order - 1);
  const Expr lane = floor_mod(shader.invocation, width);
  const Expr column = floor_mod(shader.group, blocks) * width + lane;
  const Expr exists = in_range(shader.invocation, order * width) & in_range(column, columns);
  const Expr place = (matrix * order + row) * columns + column;
  const Variable rest(shader, type);
  shader.body.push_back(write_all({rest.becomes(load(1, type, elements, place))}));

  const Expr j = shader.pool->fresh_var(order);
  const Expr unknown = *rest / lower.at(j, j);
  const Statement solve_row = write_all({rest.becomes(unknown), shader.write(solved, j * width + lane, unknown)});
  const Statement eliminate =
      write_all({rest.becomes(mul_add(-lower.at(row, j), shader.read(solved, j * width + lane), *rest))});
  append(shader.body, for_all(j, {if_then(exists & in_range(row - j, 1), {solve_row}), barrier(),
                                  if_then(exists & in_range(row - j - 1, order), {eliminate})}));
  shader.body.push_back(write_all({{2, place, *rest, exists}}));
  job.add(std::move(shader), static_cast<double>(elements) * static_cast<double>(16 * order));
}

}  // namespace canter::gpu
