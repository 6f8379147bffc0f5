// outer_products(). An invocation's rows, and its columns, come in runs of up to four, so that a run is one read of
// shared memory. Neighbouring invocations have neighbouring runs.
//
//   for each k:
//     read the invocation's rows of the LHS and its columns of the RHS
//     add their outer product to its sums
#include <algorithm>

#include "compiler/gpu/accumulators.h"
#include "compiler/kernel/expander.h"
#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

constexpr int64_t kLongestRun = 4;
constexpr int64_t kMostUnrolledProducts = 512;
constexpr int64_t kMostUnrolledSteps = 16;      // Drivers start their reads early, in registers.
constexpr int64_t kMostUnrolledEpilogue = 512;  // Instructions.

// The rows or the columns.
struct Side {
  int64_t run() const { return std::min(each, kLongestRun); }
  // The place in the tile of the invocation's point number `own`.
  Expr point(Expr own) const { return (floor_div(own, run()) * owners + owner) * run() + floor_mod(own, run()); }
  Expr point(int64_t own) const { return point(owner.like_bits(own)); }

  int64_t each, owners;
  Expr owner;
};

class OuterProducts final : public Accumulators {
 public:
  OuterProducts(Shader& shader, const TileShape& shape, Scalar type, const Target& target)
      : shader_(shader),
        pool_(*shader.pool),
        type_(type),
        unrolls_(target.gpu_tuning.unrolls),
        rows_{shape.rows_each, shape.down()},
        columns_{shape.columns_each, shape.across()},
        sums_(shader.add_array(MemorySpace::Private, type, shape.rows_each * shape.columns_each)) {
    // 32 neighbours cover 4 by 8 places where they can, so that they read few different words.
    const int64_t near_columns = std::min<int64_t>(columns_.owners, 8);
    const int64_t near_rows = std::min(rows_.owners, 32 / near_columns);
    const Exprs digits = kernel::unflatten(
        shader.invocation, {rows_.owners / near_rows, columns_.owners / near_columns, near_rows, near_columns});
    rows_.owner = digits[0] * near_rows + digits[2];
    columns_.owner = digits[1] * near_columns + digits[3];
  }

  Block clear() const override {
    return {update([&](int64_t /*row*/, int64_t /*column*/) { return pool_.constant(type_, 0); })};
  }

  Block add_product(const SharedTile& lhs, const SharedTile& rhs) override {
    const int64_t steps = lhs.depth / lhs.per_word();
    int64_t unrolled =
        unrolls_ ? std::min(kMostUnrolledProducts / (rows_.each * columns_.each), kMostUnrolledSteps) : 1;
    while (steps % unrolled != 0) --unrolled;
    const Expr round = loop_var(pool_, steps / unrolled);
    Block body;
    for (int64_t step = 0; step < unrolled; ++step) {
      const Expr k = (round * unrolled + step) * lhs.per_word();
      body.push_back(update([&](int64_t row, int64_t column) {
        const Expr a = shader_.read(lhs.array, lhs.address(rows_.point(row), k));
        const Expr b = shader_.read(rhs.array, rhs.address(columns_.point(column), k));
        if (lhs.type == Scalar::I8) return sum(row, column) + make(Kind::SumQuads, Scalar::I32, {a, b});
        return accumulate(Kind::Add, sum(row, column), bitcast(a, type_) * bitcast(b, type_));
      }));
    }
    return for_all(round, std::move(body));
  }

  Block scale_rows(int array, Expr first_word) override {
    return {update([&](int64_t row, int64_t column) {
      return sum(row, column) * bitcast(shader_.read(array, first_word + rows_.point(row)), type_);
    })};
  }

  Block store(const SharedTile& tile) const override {
    Statement write;
    for (int64_t row = 0; row < rows_.each; ++row) {
      for (int64_t column = 0; column < columns_.each; ++column) {
        const Expr address = tile.address(rows_.point(row), columns_.point(column));
        write.stores.push_back(shader_.write(tile.array, address, bits(sum(row, column))));
      }
    }
    return {write};
  }

  Block finish(const Epilogue& epilogue, int /*scratch*/) override {
    const int64_t runs_across = columns_.each / columns_.run();
    const int64_t runs = rows_.each * runs_across;
    const auto finish_run = [&](Expr number, const Exprs& sums) {
      const Expr column = columns_.point(floor_mod(number, runs_across) * columns_.run());
      return Statement{.stores = epilogue(rows_.point(floor_div(number, runs_across)), column, sums)};
    };
    Block block = {finish_run(pool_.index(0), run_of(sums_, 0))};
    if (runs == 1 || (unrolls_ && kernel::code_size(roots_of(block)) * runs <= kMostUnrolledEpilogue)) {
      for (int64_t i = 1; i < runs; ++i) block.push_back(finish_run(pool_.index(i), run_of(sums_, i)));
      return block;
    }

    // An array with a varying index could not be registers, so each trip branches to fetch its run.
    const Expr number = pool_.fresh_var(runs);
    const int current = shader_.add_array(MemorySpace::Private, type_, columns_.run());
    block.clear();
    for (int64_t i = 0; i < runs; ++i) {
      Statement fetch;
      for (Expr value : run_of(sums_, i))
        fetch.stores.push_back(shader_.write(current, pool_.index(std::ssize(fetch.stores)), value));
      block.push_back(i == 0 ? fetch : if_then(in_range(number - i, 1), {fetch}));
    }
    block.push_back(finish_run(number, run_of(current, 0)));
    return for_all(number, std::move(block));
  }

 private:
  Expr sum(int64_t row, int64_t column) const { return shader_.read(sums_, pool_.index(row * columns_.each + column)); }

  Exprs run_of(int array, int64_t number) const {
    Exprs run;
    for (int64_t i = 0; i < columns_.run(); ++i)
      run.push_back(shader_.read(array, pool_.index(number * columns_.run() + i)));
    return run;
  }

  Statement update(const std::function<Expr(int64_t row, int64_t column)>& next) const {
    Statement write;
    for (int64_t i = 0; i < rows_.each * columns_.each; ++i)
      write.stores.push_back(shader_.write(sums_, pool_.index(i), next(i / columns_.each, i % columns_.each)));
    return write;
  }

  Shader& shader_;
  kernel::Pool& pool_;
  Scalar type_;
  bool unrolls_;
  Side rows_, columns_;
  int sums_;
};

}  // namespace

std::unique_ptr<Accumulators> outer_products(Shader& shader, const TileShape& shape, Scalar type,
                                             const Target& target) {
  return std::make_unique<OuterProducts>(shader, shape, type, target);
}

}  // namespace canter::gpu
