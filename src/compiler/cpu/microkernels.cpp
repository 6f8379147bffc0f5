#include "compiler/cpu/microkernels.h"

#include <algorithm>

#include "compiler/cpu/amx.h"
#include "compiler/cpu/nest.h"
#include "compiler/cpu/quantised.h"
#include "compiler/kernel/index.h"

namespace canter::cpu {
namespace {

constexpr int kPanelBytes = 256;  // Rows of memory that are much shorter are slow to read and write.

// usmmla takes the matrix without a sign first. If that is the panel's, the sums come out transposed.
bool is_transposed(const Microkernel& microkernel) {
  return microkernel.words > 1 && microkernel.unsigned_operands == kernel::kUnsignedSecond;
}

// The accumulator plus the product of `a` and `b`.
Expr multiply_add(const Microkernel& microkernel, Expr a, Expr b, Expr accumulator) {
  const Scalar type = microkernel.type;
  if (microkernel.multiply == Kind::Mul) return is_real(type) ? mul_add(a, b, accumulator) : a * b + accumulator;
  if (is_transposed(microkernel)) return make(Kind::MulMatrices, type, {b, a, accumulator}, kernel::kUnsignedFirst);
  const Kind kind = microkernel.words > 1 ? Kind::MulMatrices : microkernel.multiply;
  return make(kind, type, {a, b, accumulator}, microkernel.unsigned_operands);
}

// One of the two rows of two 2 x 2 matrices that stand side by side.
Expr row_of_matrices(const Microkernel& microkernel, Expr left, Expr right, int64_t row) {
  if (is_transposed(microkernel)) return permute(left, right, {row, row + 2, row + 4, row + 6});
  return permute(left, right, {2 * row, 2 * row + 1, 2 * row + 4, 2 * row + 5});
}

Procedure multiply_tiles(const Microkernel& microkernel, const Target& target) {
  Procedure procedure(std::make_shared<kernel::Pool>(), kTileArguments, {"gemm-microkernel"});
  kernel::Pool& pool = *procedure.pool;
  const Scalar type = microkernel.type;
  const Scalar operand_type = microkernel.multiply == Kind::Mul ? type : Scalar::I32;
  const bool by_matrices = microkernel.words == kArmMatrixWords;
  const int lanes = target.lanes(type);
  const int rows = tile_rows(target, microkernel);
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
    if (microkernel.streams) {
      const Expr byte =
          from_index(tile, Scalar::I64) * field(kAheadEach) + from_index(before, Scalar::I64) * field(kAheadStep);
      return known_index(byte, kAnySize) + known_index(from_index(in_strip, Scalar::I64) * field(kAheadStep), kAnySize);
    }
    const Expr step = floor_div(before + in_strip, strip.extent());
    const Expr entry = binary(Kind::Shr, from_index(step, Scalar::I64), field(kAheadShift));
    return load_index(kAhead, known_index(first_ahead, kAnyCount) + known_index(entry, kAnyCount));
  };
  auto direct = [&](int i, Expr step, Expr offset) {
    return load(kOperand, operand_type, kAnySize,
                load_index(kRowOffsets, row(i)) + load_index(kKOffsets, step) + offset);
  };
  auto packed = [&](int i, Expr step) { return load(kPanel, operand_type, kAnySize, step * width + column(i)); };
  // With matrices, each two rows share their accumulators: the first's have the left two columns of each vector.
  auto is_second = [&](int i) { return int64_t{i / vectors % 2}; };
  auto first_of = [&](int i) { return i - static_cast<int>(is_second(i)) * vectors; };
  auto factors = [&](int i, Expr step, Expr prefetch) {
    Expr a = by_matrices ? direct(first_of(i), step, pool.lane(2)) : direct(i, step, pool.index(0));
    // A prefetch in every step also keeps LLVM from loading the next step's vectors early, and spilling them.
    if (prefetch) a = with_prefetched_byte(a, kSource, prefetch);
    if (!by_matrices) return std::pair(a, packed(i, step));
    const int64_t left = 2 * is_second(i);
    return std::pair(permute(a, direct(first_of(i) + vectors, step, pool.lane(2)), {0, 1, 2, 3}),
                     permute(packed(i, step), packed(i, step + 1), {left, left + 4, left + 1, left + 5}));
  };
  auto run = [&](Expr first, Expr count, int64_t unrolled) {
    const Expr counter = pool.fresh_var(kMostBlockK / unrolled);
    Exprs nexts;
    for (int i = 0; i < rows * vectors; ++i) nexts.push_back(pool.placeholder(counter, i, type, lanes));
    for (int64_t offset = 0; offset < unrolled; offset += microkernel.words) {
      const Expr step = first + counter * unrolled + offset;
      for (int i = 0; i < rows * vectors; ++i) {
        // A stream takes two lines in each round: over its steps, or else over the first rows.
        const int64_t row_number = i / vectors / (by_matrices ? 2 : 1);
        const bool takes_two = microkernel.streams && unrolled == microkernel.words;
        const int64_t line = takes_two ? row_number : (microkernel.streams ? 2 * offset / unrolled : 0);
        const bool prefetches = row_number < (takes_two ? 2 : 1);
        const auto [a, b] = factors(i, step, prefetches ? ahead(step - offset) + line * kLineBytes : Expr());
        nexts[i] = multiply_add(microkernel, a, b, nexts[i]);
      }
    }
    accumulators = fold_results(counter, count, lanes, accumulators, nexts);
  };
  // With a small tile, counting the steps would be a fifth of the instructions.
  const int64_t unrolled = target.cpu.registers > 16 ? microkernel.words : 4;
  const Expr rounds = floor_div(steps, unrolled);
  run(pool.index(0), rounds, unrolled);
  if (unrolled > microkernel.words) run(rounds * unrolled, floor_mod(steps, unrolled), 1);
  Statement write;
  for (int i = 0; i < rows * vectors; ++i) {
    const Expr place = row(i) * width + column(i);
    const Expr earlier = bitcast(bits(load(kAccumulators, type, kAnySize, place)) & keep, type);
    const Expr sums = by_matrices ? row_of_matrices(microkernel, accumulators[first_of(i)],
                                                    accumulators[first_of(i) + vectors], is_second(i))
                                  : accumulators[i];
    write.stores.push_back({kAccumulators, place, microkernel.overwrites ? sums : sums + earlier, pool.boolean(true)});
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

int tile_rows(const Target& target, const Microkernel& multiplier) {
  if (multiplier.is_short) return kShortTileRows;
  return multiplier.words == kAmxWords ? kAmxTileRows : tile_rows(target, multiplier.vectors);
}

Microkernel choose_multiplier(Expr reduce, Expr direct, int vectors, const Target& target) {
  const kernel::Reduction sum(reduce);
  const Expr term = sum.values[0];
  Microkernel multiplier{Microkernel::Job::MultiplyTiles, reduce->type, vectors, term->kind};
  if (term.is(Kind::Mul)) return multiplier;
  const bool is_mirrored =
      direct != term[0] && (term->imm == kernel::kUnsignedFirst || term->imm == kernel::kUnsignedSecond);
  multiplier.unsigned_operands =
      static_cast<int>(term->imm) ^ (is_mirrored ? kernel::kUnsignedFirst | kernel::kUnsignedSecond : 0);
  for (int words : {kAmxWords, kArmMatrixWords}) {
    const bool has_runs = sum.vars.back().extent() % words == 0 && stride_of(direct[0], sum.vars.back()) == 1;
    multiplier.words = words;
    if (has_runs && target.has(instruction_of(multiplier))) return multiplier;
  }
  multiplier.words = 1;
  return multiplier;
}

DotInstruction instruction_of(const Microkernel& multiplier) {
  return dot_instruction(multiplier.multiply, multiplier.type, multiplier.unsigned_operands, multiplier.words);
}

Procedure build_microkernel(const Microkernel& microkernel, const Target& target) {
  switch (microkernel.job) {
    case Microkernel::Job::Transpose: return transpose(microkernel, target);
    case Microkernel::Job::MultiplyTiles:
      return microkernel.words == kAmxWords ? multiply_amx_tiles(microkernel, target)
                                            : multiply_tiles(microkernel, target);
    default: return multiply_blocks(microkernel, target);
  }
}

}  // namespace canter::cpu
