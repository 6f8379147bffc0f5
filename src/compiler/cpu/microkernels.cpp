#include "compiler/cpu/microkernels.h"

#include <algorithm>

#include "compiler/cpu/nest.h"
#include "compiler/cpu/quantised.h"
#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

constexpr int kPanelBytes = 256;  // Rows of memory that are much shorter are slow to read and write.

Procedure multiply_tiles(const Microkernel& microkernel, const Target& target) {
  Procedure procedure(std::make_shared<kernel::Pool>(), kTileArguments, {"gemm-microkernel"});
  kernel::Pool& pool = *procedure.pool;
  const Scalar type = microkernel.type;
  const Kind times = microkernel.job == Microkernel::Job::MultiplyPairs ? Kind::MulPairs : Kind::Mul;
  const Scalar operand_type = times == Kind::MulPairs ? Scalar::I32 : type;
  const int lanes = target.lanes(type);
  const int rows = tile_rows(target, microkernel.vectors);
  const int64_t width = int64_t{lanes} * microkernel.vectors;
  const Expr tile = pool.fresh_var(kAnyCount);
  const int vectors = tile_vectors(target, microkernel.vectors);
  const Expr strip = loop_var(pool, microkernel.vectors / vectors);
  const Expr steps = load_index(kHeader, pool.index(kBlockK), kMostBlockK + 1);
  auto field = [&](HeaderField name) { return load(kHeader, Scalar::I64, kHeaderFields, pool.index(name)); };
  const Expr keep = cast(field(kKeep), kernel::integer_of(bits_of(type)));
  auto column = [&](int64_t total) { return (strip * vectors + total % vectors) * lanes + pool.lane(lanes); };
  auto row = [&](int64_t total) { return tile * rows + total / vectors; };

  // Each block of steps is summed from zero, which rounds less than going on from the earlier ones.
  Exprs accumulators(static_cast<size_t>(rows) * vectors, pool.constant(type, 0));
  const Expr first_ahead = binary(Kind::Min, from_index(tile, Scalar::I64) * field(kAheadEach), field(kAheadLast));
  // A tile's strips share its prefetches.
  auto ahead = [&](Expr in_strip) {
    const Expr before = known_index(from_index(strip, Scalar::I64) * from_index(steps, Scalar::I64), kAnyCount);
    const Expr step = floor_div(before + in_strip, strip.extent());
    const Expr entry = binary(Kind::Shr, from_index(step, Scalar::I64), field(kAheadShift));
    return load_index(kAhead, known_index(first_ahead, kAnyCount) + known_index(entry, kAnyCount));
  };
  auto run = [&](Expr first, Expr count, int64_t unrolled) {
    const Expr counter = pool.fresh_var(kMostBlockK / unrolled);
    Exprs nexts;
    for (int i = 0; i < rows * vectors; ++i) nexts.push_back(pool.placeholder(counter, i, type, lanes));
    for (int64_t offset = 0; offset < unrolled; ++offset) {
      const Expr step = first + counter * unrolled + offset;
      for (int i = 0; i < rows * vectors; ++i) {
        Expr a = load(kOperand, operand_type, kAnySize, load_index(kRowOffsets, row(i)) + load_index(kKOffsets, step));
        // A prefetch in every step also keeps LLVM from loading the next step's vectors early, and spilling them.
        if (i < vectors) a = with_prefetched_byte(a, kSource, ahead(step - offset));
        const Expr b = load(kPanel, operand_type, kAnySize, step * width + column(i));
        nexts[i] = is_real(type) ? make(times == Kind::Mul ? Kind::MulAdd : times, type, {a, b, nexts[i]})
                                 : binary(times, a, b) + nexts[i];
      }
    }
    accumulators = fold_results(counter, count, lanes, accumulators, nexts);
  };
  // With a small tile, counting the steps would be a fifth of the instructions.
  const int64_t unrolled = target.cpu.registers > 16 ? 1 : 4;
  const Expr rounds = floor_div(steps, unrolled);
  run(pool.index(0), rounds, unrolled);
  if (unrolled > 1) run(rounds * unrolled, floor_mod(steps, unrolled), 1);
  Statement write;
  for (int i = 0; i < rows * vectors; ++i) {
    const Expr place = row(i) * width + column(i);
    const Expr earlier = bitcast(bits(load(kAccumulators, type, kAnySize, place)) & keep, type);
    write.stores.push_back({kAccumulators, place, accumulators[i] + earlier, pool.boolean(true)});
  }
  procedure.body = {procedure.for_tasks(tile, for_all(strip, {write}))};
  return procedure;
}

Procedure transpose(const Microkernel& microkernel, const Target& target) {
  Procedure procedure(std::make_shared<kernel::Pool>(), 2, {"transpose-microkernel"});
  kernel::Pool& pool = *procedure.pool;
  const int lanes = target.lanes(microkernel.type);
  const Expr square = pool.fresh_var(kAnyCount);
  const Expr row = pool.fresh_var(lanes);
  const Expr column = pool.fresh_var(lanes);
  const Expr step = square * lanes + column;
  const kernel::Store store{1, step * (int64_t{lanes} * microkernel.vectors) + row,
                            load(0, microkernel.type, kAnySize, row * kStageStride + step), pool.boolean(true)};
  procedure.body = {
      procedure.for_tasks(square, build_nest(target, {{column, 1, lanes}, {row, lanes}}, {store}).loops())};
  return procedure;
}

}  // namespace

Expr load_index(int buffer, Expr position, int64_t limit) {
  return known_index(load(buffer, Scalar::I64, kAnySize, position), limit);
}

int most_panel_vectors(const Target& target) { return kPanelBytes / target.cpu.vector_bytes; }

int tile_vectors(const Target& target, int vectors) { return std::min(vectors, target.cpu.registers / 8); }

int tile_rows(const Target& target, int vectors) {
  return tile_vectors(target, vectors) == target.cpu.registers / 8 ? 6 : 8;
}

Procedure build_microkernel(const Microkernel& microkernel, const Target& target) {
  switch (microkernel.job) {
    case Microkernel::Job::Transpose: return transpose(microkernel, target);
    case Microkernel::Job::MultiplyTiles:
    case Microkernel::Job::MultiplyPairs: return multiply_tiles(microkernel, target);
    default: return multiply_blocks(microkernel, target);
  }
}

}  // namespace canter::cpu
