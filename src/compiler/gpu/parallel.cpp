// schedule_parallel(): the choice among the schedules of parallel.h, and split-K.
#include "compiler/gpu/parallel.h"

#include <algorithm>

#include "compiler/gpu/gemm_tiling.h"
#include "compiler/gpu/watchdog.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using kernel::Axis;
using kernel::ceil_div;
using kernel::Kernel;
using kernel::Substitution;

constexpr int64_t kLeastPart =
    1024;  // Points of a reduction. One team does eight such parts sooner than a launch starts.

std::optional<kernel::Contraction> find_gemm(const Kernel& kernel) {
  std::optional<kernel::Contraction> sum = find_contraction(kernel);
  return sum && sum->is_gemm() ? sum : std::nullopt;
}

void add_products(Shader shader, double operations, const Target& target, Job& job) {
  const double speedup = product_speedup_of(shader, target.gpu);
  job.add(std::move(shader), operations / speedup);
}

void add_parallel(const Kernel& kernel, const Target& target, Job& job) {
  const WordBuffers buffers = {job.misalignments, kernel.buffer_count};
  const double operations = work_of(kernel).total();
  if (const std::optional<kernel::Contraction> gemm = find_gemm(kernel))
    return add_products(schedule_gemm(kernel, *gemm, target, buffers), operations, target, job);
  std::optional<Shader> gemv = schedule_quantised_gemv(kernel, target, buffers);
  job.add(gemv ? std::move(*gemv) : schedule_teams(kernel, target), operations);
}

void add_attention(const Kernel& kernel, const kernel::Attention& attention, const Target& target, Job& job) {
  const double operations = work_of(kernel).total();
  if (std::optional<Shader> decoding = schedule_decoding_attention(kernel, attention, target)) {
    job.add(std::move(*decoding), operations);
  } else {
    const WordBuffers buffers = {job.misalignments, kernel.buffer_count};
    add_products(schedule_attention(kernel, attention, target, buffers), operations, target, job);
  }
}

// How many parts a reduction with `results` should be done in, to keep the GPU busy and its loops short.
int64_t split_k_parts(const Kernel& kernel, Expr reduce, int64_t results, const Target& target) {
  const kernel::Reduction reduction(reduce);
  if (!reduction.is_simple() || bits_of(reduce->type) < 32 || reduction.values[0]->reduces) return 1;
  const int64_t fewest = ceil_div(reduction.points(), 2 * kMostTrips);
  if (const auto gemm = find_gemm(kernel)) return std::max(best_split_k(*gemm, target), fewest);
  const int64_t worthwhile = std::min(reduction.points() / kLeastPart, target.tuning.busy_invocations / (results * 32));
  return std::max(worthwhile >= 8 ? worthwhile : 1, fewest);
}

// Split-K: if the kernel's one reduction is long for how few its results are, adds a kernel that does it in parts, and
// returns the kernel with a reduction of those in its place.
Kernel with_split_k(Kernel kernel, const Target& target, Job& job) {
  const Exprs reductions = kernel::outermost_reductions(roots_of(kernel.stores));
  if (reductions.size() != 1) return kernel;
  const Expr reduce = reductions[0];
  const kernel::Reduction reduction(reduce);
  Exprs used;
  for (const Axis& axis : kernel.axes) {
    if (reduce.uses(axis.var)) used.push_back(axis.var);
  }
  Exprs vars(reduction.vars.begin(), reduction.vars.end());
  Expr& longest = *std::ranges::max_element(vars, {}, &Expr::extent);
  const int64_t extent = longest.extent();
  const int64_t share = ceil_div(extent, split_k_parts(kernel, reduce, product(kernel::extents_of(used)), target));
  const int64_t length = share > 64 ? kernel::round_up(share, 64) : share;
  if (length >= extent) return kernel;

  kernel::Pool& pool = *kernel.pool;
  const Expr part = pool.fresh_var(ceil_div(extent, length));
  const Expr offset = pool.fresh_var(length);
  const Expr step = part * length + offset;
  const Expr identity = identity_of(reduction.op, pool, reduce->type);
  Expr term = Substitution(std::exchange(longest, offset), step)(reduction.values[0]);
  const auto counted = [&](Expr x, Expr otherwise) { return select(in_range(step, extent), x, otherwise); };
  const auto factor = [&](Expr x) { return counted(x, x.like(0)); };
  const bool multiplies = reduction.op == Kind::Add && (term.is(Kind::Mul) || term.is(Kind::WideMul));
  term = multiplies ? make(term->kind, term->type, {factor(term[0]), factor(term[1])}) : counted(term, identity);

  used.insert(used.begin(), part);
  const int64_t size = product(kernel::extents_of(used));
  const Expr position = kernel::flatten(pool, used, kernel::extents_of(used));
  const int parts = job.add_scratch(size * bytes_of(reduce->type));
  kernel.buffer_count = parts + 1;
  Kernel first{.pool = kernel.pool, .buffer_count = kernel.buffer_count, .tile = kernel.tile};
  for (Expr var : used) first.axes.push_back({var});
  first.stores = {{parts, position, result(kernel::reduce(reduction.op, vars, {identity}, {term}), 0, reduce->type),
                   pool.boolean(true)}};
  add_parallel(first, target, job);

  const Expr total =
      kernel::reduce(reduction.op, {part}, {reduction.inits[0]}, {load(parts, reduce->type, size, position)});
  Substitution replace(result(reduce, 0, reduce->type), result(total, 0, reduce->type));
  kernel.stores = substitute(kernel.stores, replace);
  return kernel;
}

}  // namespace

void schedule_parallel(const Kernel& kernel, const Target& target, Job& job) {
  if (const std::optional<kernel::Attention> attention = find_attention(kernel))
    return add_attention(kernel, *attention, target, job);
  add_parallel(with_split_k(kernel, target, job), target, job);
}

}  // namespace canter::gpu
