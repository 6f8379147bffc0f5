#include "cpu/contraction_helpers.h"

#include <array>

#include "cpu/nest.h"

namespace canter::cpu {
namespace {

constexpr int64_t kAnySize = int64_t{1} << 44;
constexpr int64_t kAnyCount = int64_t{1} << 20;

Expr load_index(int buffer, Expr position, int64_t limit = kAnySize / 2) {
  return make(Kind::ToIndex, Scalar::Index, std::array{load(buffer, Scalar::I64, kAnySize, position)}, 0,
              std::array<int64_t, 2>{0, limit - 1});
}

Procedure multiply_tiles(const Helper& helper, const Target& target) {
  Procedure procedure(std::make_shared<kernel::Pool>(), kTileArguments);
  kernel::Pool& pool = *procedure.pool;
  const Scalar type = helper.type;
  const Kind times = helper.job == Helper::Job::MultiplyPairs ? Kind::MulPairs : Kind::Mul;
  const int lanes = target.lanes(type);
  const int rows = tile_rows(target, helper.vectors);
  const int64_t width = int64_t{lanes} * helper.vectors;
  const Expr tile = pool.fresh_var(kAnyCount);
  const Expr step = pool.fresh_var(kMostSteps);
  const Expr keep =
      cast(load(kHeader, Scalar::I64, kHeaderFields, pool.index(kKeep)), kernel::integer_of(bits_of(type)));

  Exprs places;
  Exprs inits;
  Exprs nexts;
  for (int64_t row = 0; row < rows; ++row) {
    const Expr a = load(kOperand, type, kAnySize, load_index(kRows, tile * rows + row) + load_index(kSteps, step));
    for (int64_t vector = 0; vector < helper.vectors; ++vector) {
      const Expr column = pool.lane(lanes) + vector * lanes;
      const Expr b = load(kPanel, type, kAnySize, step * width + column);
      const Expr total = pool.placeholder(step, static_cast<int>(places.size()), type, lanes);
      places.push_back((tile * rows + row) * width + column);
      inits.push_back(bitcast(bits(load(kTotals, type, kAnySize, places.back())) & keep, type));
      nexts.push_back(is_real(type) ? mul_add(a, b, total) : binary(times, a, b) + total);
    }
  }
  const Exprs totals =
      fold_results(step, load_index(kHeader, pool.index(kStepCount), kMostSteps + 1), lanes, inits, nexts);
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
