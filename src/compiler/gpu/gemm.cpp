// schedule_gemm(): a GEMM tiled through shared memory. Both operands are computed on their way there, whatever they are
// made from, so one schedule serves products, convolutions and dequantisation.
//
//   for each workgroup:                 // A batch, and a tile of M and N.
//     for each block of K:
//       compute both operands' tiles into shared memory;  barrier
//       for each k of the block:
//         each invocation adds an outer product to its accumulators, which stay in registers
//       barrier
//     run the epilogue on each accumulator
#include <algorithm>

#include "compiler/gpu/parallel.h"
#include "compiler/kernel/expander.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;
using kernel::Contraction;
using kernel::extents_of;
using kernel::Kernel;
using kernel::Substitution;

constexpr int64_t kAcross = 16;  // Invocations along the columns.
constexpr int kMostUnrolledCode = 512;

// The rows or the columns.
struct Side {
  Exprs vars;
  Expr factor;
  int64_t invocations = 0;  // Along it.
  int64_t each = 1;         // How many of its points one of them has.
  Expr first;               // Of the workgroup's tile.
  Expr own;                 // The invocation's first, within the tile.
  int array = 0;

  int64_t count() const { return product(extents_of(vars)); }
  int64_t tile() const { return invocations * each; }
  int64_t pitch() const { return tile() + 1; }  // Keeps a column of the shared array out of one bank.
};

// Puts `vars` at the digits of `position`, or of the last point if it is past that.
void place(Substitution& substitution, const Exprs& vars, Expr position) {
  const Exprs digits = kernel::unflatten(kernel::min_index(position, product(extents_of(vars)) - 1), extents_of(vars));
  for (size_t i = 0; i < vars.size(); ++i) substitution.set(vars[i], digits[i]);
}

// How many rows and columns each invocation accumulates, and how much of K is in shared memory at once.
struct Tiling {
  int64_t rows_each, columns_each, block_k;
};

Tiling choose_tiling(const Contraction& sum, const Target& target, Config& config) {
  constexpr int64_t kLargeSide = 1024;  // From which there are enough workgroups even with the largest tiles.
  constexpr int64_t kLeastSharedBytes = 16384;
  const int64_t bytes = bytes_of(sum.accumulator_type());
  const int64_t most_each = bytes == 4 ? 8 : 4;
  const int64_t wanted_each = std::min(sum.m_size(), sum.n_size()) >= kLargeSide ? most_each : 4;
  const auto choose_each = [&](const char* name, int64_t invocations, int64_t extent) {
    int64_t each = 1;
    while (each < wanted_each && invocations * each * 3 / 2 <= extent) each *= 2;
    return config.choose(target, name, each, {1, most_each});
  };
  const int64_t down = full_group(target) / kAcross;
  const int64_t rows_each = choose_each("rows_each", down, sum.m_size());
  const int64_t columns_each = choose_each("columns_each", kAcross, sum.n_size());

  const int64_t bytes_for_each_k = (down * rows_each + 1 + kAcross * columns_each + 1) * bytes;
  const int64_t most_k = kLeastSharedBytes / bytes_for_each_k;
  return {rows_each, columns_each, config.choose(target, "block_k", most_k >= 16 ? 16 : 8, {1, most_k})};
}

// The stores run along the kernel's last axis, so that should be among the columns.
Contraction with_columns_last(const Contraction& sum, const Kernel& kernel) {
  return sum.rhs.uses(kernel.axes.back().var) ? sum : sum.transposed();
}

class GemmBuilder {
 public:
  GemmBuilder(const Kernel& kernel, const Contraction& sum, const Tiling& tiling, const Target& target)
      : kernel_(kernel),
        contraction_(sum),
        reduction_(sum.reduce),
        pool_(*kernel.pool),
        type_(sum.accumulator_type()),
        rows_{sum.m, sum.lhs, full_group(target) / kAcross, tiling.rows_each},
        columns_{sum.n, sum.rhs, kAcross, tiling.columns_each},
        block_k_(tiling.block_k) {}

  Shader build(Config config) && {
    const Expr row_tile = pool_.fresh_var(ceil_div(rows_.count(), rows_.tile()));
    const Expr column_tile = pool_.fresh_var(ceil_div(columns_.count(), columns_.tile()));
    Exprs tiles = contraction_.batch;
    tiles.insert(tiles.end(), {row_tile, column_tile});
    Shader shader(kernel_.pool, kernel_.buffer_count, product(extents_of(tiles)), rows_.invocations * kAcross,
                  std::move(config));
    Shader::bind(tiles, shader.group, shader.body);
    std::tie(rows_.first, rows_.own) = std::pair(row_tile * rows_.tile(), floor_div(shader.invocation, kAcross));
    std::tie(columns_.first, columns_.own) =
        std::pair(column_tile * columns_.tile(), floor_mod(shader.invocation, kAcross));
    for (Side* side : {&rows_, &columns_})
      side->array = shader.add_array(MemorySpace::Workgroup, type_, side->pitch() * block_k_);

    const int64_t count = rows_.each * columns_.each;
    const int accumulators = shader.add_array(MemorySpace::Private, type_, count);
    const Expr k = pool_.fresh_var(block_k_);
    auto factor = [&](const Side& side, int64_t i) {
      return shader.read(side.array, k * side.pitch() + side.own + i * side.invocations);
    };
    Statement clear;
    Statement add;
    for (int64_t i = 0; i < count; ++i) {
      const Expr term = factor(rows_, i / columns_.each) * factor(columns_, i % columns_.each);
      clear.stores.push_back(shader.write(accumulators, pool_.index(i), pool_.constant(type_, 0)));
      add.stores.push_back(shader.write(accumulators, pool_.index(i),
                                        accumulate(Kind::Add, shader.read(accumulators, pool_.index(i)), term)));
    }
    const Expr round = loop_var(pool_, ceil_div(reduction_.points(), block_k_));
    Statement fill;
    for (const Side* side : {&rows_, &columns_}) stage(shader, *side, round * block_k_, fill.stores);
    shader.body.push_back(clear);
    std::ranges::move(for_all(round, {fill, barrier(), for_all(k, {add})[0], barrier()}),
                      std::back_inserter(shader.body));
    finish(shader, accumulators, count);
    return shader;
  }

 private:
  // Adds the stores that bring a side's factor into shared memory, for the block of K from `first_k` on.
  void stage(const Shader& shader, const Side& side, Expr first_k, kernel::Stores& stores) const {
    const Exprs k_vars(reduction_.vars.begin(), reduction_.vars.end());
    const Expr largest = largest_load(side.factor);
    const bool along_k = largest && stride_of(largest[0], side.vars.back()) != 1;
    const int64_t size = side.tile() * block_k_;
    for (int64_t done = 0; done < size; done += shader.invocation.extent()) {
      const Expr element = shader.invocation + done;
      const Expr k = along_k ? floor_mod(element, block_k_) : floor_div(element, side.tile());
      const Expr point = along_k ? floor_div(element, block_k_) : floor_mod(element, side.tile());
      Substitution substitution;
      place(substitution, side.vars, side.first + point);
      place(substitution, k_vars, first_k + k);
      const Expr value =
          select(in_range(first_k + k, reduction_.points()), substitution(side.factor), pool_.constant(type_, 0));
      stores.push_back({side.array, k * side.pitch() + point, value, in_range(element, size)});
    }
  }

  // The rest of the kernel for the accumulator `number`, which is `total`.
  Statement epilogue(Expr number, Expr total) const {
    const Expr row = rows_.first + rows_.own + floor_div(number, columns_.each) * rows_.invocations;
    const Expr column = columns_.first + columns_.own + floor_mod(number, columns_.each) * kAcross;
    Substitution substitution;
    place(substitution, rows_.vars, row);
    place(substitution, columns_.vars, column);
    const Expr init = reduction_.inits[0];
    substitution.set(result(contraction_.reduce, 0, type_), init == init.like(0) ? total : substitution(init) + total);
    Statement write{.stores = substitute(kernel_.stores, substitution)};
    for (kernel::Store& store : write.stores)
      store.guard = store.guard & in_range(row, rows_.count()) & in_range(column, columns_.count());
    return write;
  }

  // A long epilogue is a loop over a copy of the accumulators, since an array with a varying index cannot be registers.
  void finish(Shader& shader, int accumulators, int64_t count) const {
    const int size =
        kernel::code_size(kernel::roots_of(epilogue(pool_.index(0), shader.read(accumulators, pool_.index(0))).stores));
    const int copy = size * count > kMostUnrolledCode ? shader.add_array(MemorySpace::Private, type_, count) : -1;
    for (int64_t i = 0; i < count; ++i) {
      const Expr total = shader.read(accumulators, pool_.index(i));
      shader.body.push_back(copy < 0 ? epilogue(pool_.index(i), total)
                                     : Statement{.stores = {shader.write(copy, pool_.index(i), total)}});
    }
    if (copy < 0) return;
    const Expr number = pool_.fresh_var(count);
    shader.body.push_back(for_all(number, {epilogue(number, shader.read(copy, number))})[0]);
  }

  const Kernel& kernel_;
  const Contraction& contraction_;
  kernel::Reduction reduction_;
  kernel::Pool& pool_;
  Scalar type_;
  Side rows_, columns_;
  int64_t block_k_;
};

}  // namespace

Shader schedule_gemm(const Kernel& kernel, const Contraction& contraction, const Target& target) {
  const Contraction sum = with_columns_last(contraction, kernel);
  Config config = {"gemm"};
  const Tiling tiling = choose_tiling(sum, target, config);
  return GemmBuilder(kernel, sum, tiling, target).build(std::move(config));
}

}  // namespace canter::gpu
