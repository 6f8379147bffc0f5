#include "compiler/kernel/cascade.h"

#include "compiler/kernel/index.h"
#include "support/parts.h"

namespace canter::kernel {
namespace {

constexpr int64_t kMostTerms = 256;   // For one accumulator of the innermost level.
constexpr int64_t kMostSums = 64;     // The same for outer levels, which cost next to nothing.
constexpr int64_t kFewestTerms = 16;  // That pay for starting from zero and adding up.

}  // namespace

Expr Cascade::add_loop(int64_t count) {
  Pool& pool = identity_.pool();
  if (count == 1) return pool.index(0);
  const bool rounds = op_ == Kind::Add && is_real(identity_->type);
  const auto limit = [&] { return has_levels_ ? kMostSums : kMostTerms; };
  const bool starts_level = rounds && terms_ * count > limit() && terms_ >= kFewestTerms;
  if (starts_level) {
    terms_ = 1;
    has_levels_ = true;
  }
  if (!rounds || terms_ * count <= limit()) {
    terms_ *= rounds ? count : 1;
    return loops_.emplace_back(Loop{pool.fresh_var(count), pool.index(count), starts_level}).counter;
  }
  // The loop is cut into runs that fill the level.
  const int64_t length = part_length(count, limit() / terms_);
  const size_t inner = loops_.size();
  const Expr offset = loops_.emplace_back(Loop{pool.fresh_var(length), {}, starts_level}).counter;
  terms_ *= length;
  const Expr first = add_loop(ceil_div(count, length)) * length;
  loops_[inner].count = min_index(-first + count, length);
  return min_index(first + offset, count - 1);
}

Exprs Cascade::run(size_t count, int lanes, const std::function<Exprs(const Exprs&)>& step) const {
  return run_loops(loops_.size(), Exprs(count, identity_), lanes, step);
}

Exprs Cascade::run_loops(size_t depth, const Exprs& inits, int lanes,
                         const std::function<Exprs(const Exprs&)>& step) const {
  if (depth == 0) return step(inits);
  const Loop& loop = loops_[depth - 1];
  Exprs state;
  for (int i = 0; i < std::ssize(inits); ++i)
    state.push_back(identity_.pool().placeholder(loop.counter, i, identity_->type, lanes));
  Exprs nexts = run_loops(depth - 1, loop.starts_level ? Exprs(state.size(), identity_) : state, lanes, step);
  for (size_t i = 0; loop.starts_level && i < nexts.size(); ++i) nexts[i] = state[i] + nexts[i];
  return fold_results(loop.counter, loop.count, lanes, inits, nexts);
}

}  // namespace canter::kernel
