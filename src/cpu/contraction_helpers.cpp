#include "cpu/contraction_helpers.h"

#include <array>

#include "cpu/nest.h"
#include "kernel/index.h"

namespace canter::cpu {
namespace {

constexpr int64_t kAnySize = int64_t{1} << 44;
constexpr int64_t kLineBytes = 64;
constexpr int64_t kAnyCount = int64_t{1} << 20;

Expr as_known_index(Expr value, int64_t limit) {
  return make(Kind::ToIndex, Scalar::Index, std::array{value}, 0, std::array<int64_t, 2>{0, limit - 1});
}

Expr load_index(int buffer, Expr position) {
  return as_known_index(load(buffer, Scalar::I64, kAnySize, position), kAnySize / 2);
}

Expr prefetch(int buffer, Scalar type, Expr index) { return make(Kind::Prefetch, type, {index}, buffer); }

Expr header(kernel::Pool& pool, HeaderField field) {
  return load(kHeader, Scalar::I64, kHeaderFields, pool.index(field));
}

// The lines of piece `number` of the next panel's source.
Exprs next_panel_lines(Expr number, int64_t piece_bytes) {
  kernel::Pool& pool = number.pool();
  const Expr piece = binary(Kind::Min, from_index(number, Scalar::I64), header(pool, kNextPieces) - 1);
  const Expr along = binary(Kind::Shr, piece, header(pool, kNextRowBits));
  const Expr row = piece - binary(Kind::Shl, along, header(pool, kNextRowBits));
  const Expr start = as_known_index(row * header(pool, kNextStride) + along * piece_bytes, kAnySize);
  Exprs lines;
  for (int64_t offset = 0; offset < piece_bytes; offset += kLineBytes)
    lines.push_back(prefetch(kNext, Scalar::I8, start + offset));
  return lines;
}

Procedure multiply_tiles(const Helper& helper, const Target& target) {
  Procedure procedure(std::make_shared<kernel::Pool>(), kTileArguments);
  kernel::Pool& pool = *procedure.pool;
  const Scalar type = helper.type;
  const int lanes = target.lanes(type);
  const int rows = tile_rows(target, helper.vectors);
  const int64_t width = int64_t{lanes} * helper.vectors;
  const Expr tile = pool.fresh_var(kAnyCount);
  // The steps go in runs of a cache line's worth, with the prefetches between them.
  const int64_t run_steps = kLineBytes / bytes_of(type);
  const Expr run = pool.fresh_var(kMostSteps / run_steps);
  const Expr offset = pool.fresh_var(run_steps);
  const Expr step = run * run_steps + offset;
  const Expr steps = as_known_index(header(pool, kStepCount), kMostSteps + 1);
  const Expr runs = floor_div(steps + (run_steps - 1), run_steps);
  const Expr keep = cast(header(pool, kKeep), kernel::integer_of(bits_of(type)));
  auto operand_at = [&](Expr row, Expr at) { return load_index(kRows, row) + load_index(kSteps, at); };

  Exprs places, inits, states, nexts;
  Exprs prefetches =
      next_panel_lines(as_known_index(from_index(tile, Scalar::I64) * from_index(runs, Scalar::I64), kAnySize) + run,
                       width * bytes_of(type));
  for (int64_t row = 0; row < rows; ++row) {
    const Expr a = load(kOperand, type, kAnySize, operand_at(tile * rows + row, step));
    prefetches.push_back(prefetch(kOperand, type, operand_at(tile * rows + (rows + row), run * run_steps)));
    for (int64_t vector = 0; vector < helper.vectors; ++vector) {
      const Expr column = pool.lane(lanes) + vector * lanes;
      const Expr b = load(kPanel, type, kAnySize, step * width + column);
      const int slot = static_cast<int>(places.size());
      const Expr total = pool.placeholder(offset, slot, type, lanes);
      places.push_back((tile * rows + row) * width + column);
      inits.push_back(bitcast(bits(load(kTotals, type, kAnySize, places.back())) & keep, type));
      states.push_back(pool.placeholder(run, slot, type, lanes));
      const Kind times = helper.job == Helper::Job::MultiplyPairs ? Kind::MulPairs : Kind::Mul;
      nexts.push_back(is_real(type) ? mul_add(a, b, total) : binary(times, a, b) + total);
    }
  }
  prefetches.insert(prefetches.begin(), states[0]);
  states[0] = make(Kind::After, type, prefetches);
  const Exprs after_run =
      fold_results(offset, kernel::min_index(steps - run * run_steps, run_steps), lanes, states, nexts);
  const Exprs totals = fold_results(run, runs, lanes, inits, after_run);
  Statement write;
  for (size_t i = 0; i < totals.size(); ++i)
    write.stores.push_back({kTotals, places[i], totals[i], pool.boolean(true)});
  procedure.body = {procedure.for_tasks(tile, {write})};
  return procedure;
}

Procedure transpose(const Helper& helper, const Target& target) {
  Procedure procedure(std::make_shared<kernel::Pool>(), 2);
  kernel::Pool& pool = *procedure.pool;
  const int lanes = target.lanes(helper.type);
  const Expr square = pool.fresh_var(kAnyCount);
  const Expr row = pool.fresh_var(lanes);
  const Expr column = pool.fresh_var(lanes);
  const Expr step = square * lanes + column;
  const kernel::Store store{1, step * (int64_t{lanes} * helper.vectors) + row,
                            load(0, helper.type, kAnySize, row * kStageStride + step), pool.boolean(true)};
  procedure.body = {
      procedure.for_tasks(square, build_nest(target, {{column, 1, lanes}, {row, lanes}}, {store}).loops())};
  return procedure;
}

}  // namespace

int most_panel_vectors(const Target& target) { return target.registers / 8; }

int tile_rows(const Target& target, int vectors) { return vectors == most_panel_vectors(target) ? 6 : 8; }

Procedure build_helper(const Helper& helper, const Target& target) {
  return helper.job == Helper::Job::Transpose ? transpose(helper, target) : multiply_tiles(helper, target);
}

}  // namespace canter::cpu
