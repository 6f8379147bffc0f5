// add_sorted_scatter(): a segmented reduction, in an order that depends on the indices alone.
//
//   sort the updates by the element that they go to, stably  // A run is the updates of one element.
//   find where each run begins and ends
//   for each level, and each block of 32 updates, or of 32 blocks, that lies within one run:  store its total
//   for each run:  combine the element with the updates before its first block, its blocks, and the rest
//
// So a run with no whole block is applied in the program's order. Updates that replace the element need only the last
// of each run. With any other combiner, one invocation applies all of a run in order.
#include <numeric>

#include "compiler/gpu/reductions.h"
#include "compiler/gpu/scatter.h"
#include "compiler/gpu/sort.h"
#include "compiler/gpu/watchdog.h"
#include "compiler/gpu/workgroup.h"
#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;
using kernel::extents_of;

constexpr int kBlockBits = 5;
constexpr int64_t kBlock = int64_t{1} << kBlockBits;
constexpr double kSearchOperations = 300;  // Of a binary search.

int bit_width_of(int64_t x) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(x))); }

struct Axes {
  Exprs keyed;  // Each of their points is an update to sort.
  Exprs free;   // Of a window that no index moves. They need no sorting.
};

Axes split_axes(const kernel::Kernel& kernel, const kernel::Store& update) {
  Axes axes;
  for (const kernel::Axis& axis : kernel.axes) {
    const bool is_free = axis.order == kernel::Axis::Order::Parallel && stride_of(update.index, axis.var) &&
                         !update.guard.uses(axis.var);
    (is_free ? axes.free : axes.keyed).push_back(axis.var);
  }
  return axes;
}

// Numbers the places where windows can start from 0 on, as closely as their strides allow.
Expr window_number(Expr index, const Exprs& free) {
  kernel::Substitution at_start;
  for (Expr var : free) at_start.set(var, var.like(0));
  const Expr start = at_start(index);
  int64_t stride = 0;
  for (const kernel::Linear::Term& term : kernel::Linear(start).terms) stride = std::gcd(stride, term.factor);
  return floor_div(start - start->lo, std::max<int64_t>(stride, 1));
}

// Ranks, or blocks of them, from `begin` up to `end`, as I32s.
struct Range {
  Expr begin, end;
};

class SortedScatter {
 public:
  SortedScatter(const kernel::Kernel& kernel, const Target& target, Job& job)
      : kernel_(kernel),
        job_(job),
        pool_(*kernel.pool),
        group_size_(full_group(target) / 2),
        stores_(lower_serially(kernel.stores)),
        axes_(split_axes(kernel, stores_[0])),
        count_(product(extents_of(axes_.keyed))),
        width_(product(extents_of(axes_.free))),
        key_(window_number(stores_[0].index, axes_.free)),
        dropped_(pool_.constant(key_->hi + 1 < INT32_MAX ? Scalar::I32 : Scalar::I64, key_->hi + 1)),
        sorter_(dropped_->type, bit_width_of(dropped_->imm), 1, count_, target, job) {}

  void schedule() {
    sorter_.sort(kernel_.pool, [&](Expr /*row*/, Expr number) {
      return of_update(number, select(stores_[0].guard, from_index(key_, dropped_->type), dropped_));
    });
    const kernel::Store& store = stores_[0];
    const std::optional<Accumulation> sum = find_accumulation(store);
    if (stores_.size() > 1 || (!sum && store.value->pinned)) return apply_in_order();

    const auto [run, range] = find_runs();
    if (sum) add_block_totals(*sum);
    const Expr value =
        sum ? combine_range(*sum, 0, range, at_rank(range.begin, sum->old)) : at_rank(range.end - 1, store.value);
    add_pass("scatter-runs", with_free(run), range.begin < range.end,
             {store.buffer, at_rank(range.begin, store.index), value, pool_.boolean(true)}, work_of(kernel_).total());
  }

 private:
  Expr word(int64_t value) const { return pool_.constant(Scalar::I32, value); }
  Expr key_at(Expr rank) const { return sorter_.key_at(pool_.index(0), rank); }

  Exprs with_free(Expr var) const {
    Exprs vars = axes_.free;
    vars.insert(vars.begin(), var);
    return vars;
  }

  // `x` for the update with that number, or with that rank among the sorted ones.
  Expr of_update(Expr number, Expr x) const {
    kernel::Substitution at;
    const Exprs digits = kernel::unflatten(number, extents_of(axes_.keyed));
    for (size_t i = 0; i < digits.size(); ++i) at.set(axes_.keyed[i], digits[i]);
    return at(x);
  }
  Expr at_rank(Expr rank, Expr x) const {
    return of_update(sorter_.place_at(pool_.index(0), to_index(rank, false, 0, count_ - 1)), x);
  }

  // A launch with an invocation for each point of `vars`, which does nothing unless `wanted`.
  void add_pass(const char* name, const Exprs& vars, Expr wanted, const kernel::Store& store, double operations) {
    const int64_t points = product(extents_of(vars));
    Shader shader(kernel_.pool, buffers_in(job_), ceil_div(points, group_size_), group_size_, {name});
    const Expr exists = Shader::bind(vars, shader.group * group_size_ + shader.invocation, shader.body);
    shader.body.push_back(if_then(exists & wanted, {write_all({store})}));
    job_.add(std::move(shader), operations + static_cast<double>(points));
  }

  // How many updates have a lower key, by binary search.
  Expr count_below(Expr key) const {
    const Expr step = pool_.fresh_var(bit_width_of(count_));
    const Expr known = pool_.placeholder(step, 0, Scalar::I32);
    const Expr probe =
        known + binary(Kind::Shr, word(int64_t{1} << (step.extent() - 1)), from_index(step, Scalar::I32));
    const Expr is_below =
        (probe <= word(count_)) & compare(Kind::ULt, key_at(to_index(probe - 1, false, 0, count_ - 1)), key);
    return fold_results(step, step.like_bits(step.extent()), 1, {word(0)}, {select(is_below, probe, known)})[0];
  }

  // A variable that goes through all runs, among some empty ones, and their ranks. It counts keys or ranks, whichever
  // are fewer.
  std::pair<Expr, Range> find_runs() {
    const int64_t keys = dropped_->imm;
    const int64_t size = std::min(keys + 1, count_);
    const int bounds = job_.add_scratch(size * 4);
    const Expr each = pool_.fresh_var(size);
    const Expr always = pool_.boolean(true);
    const double operations = kSearchOperations * static_cast<double>(size);
    const auto bound_at = [&](Expr index) { return load(bounds, Scalar::I32, size, index); };
    if (keys < count_) {
      add_pass("find-runs", {each}, always, {bounds, each, count_below(from_index(each, dropped_->type)), always},
               operations);
      const Expr key = pool_.fresh_var(keys);
      return {key, {bound_at(key), bound_at(key + 1)}};
    }
    const Expr rank = from_index(each, Scalar::I32);
    const Expr end = select(starts_run(each), count_below(key_at(each) + 1), rank);
    add_pass("find-runs", {each}, always, {bounds, each, end, always}, operations);
    return {each, {rank, bound_at(each)}};
  }

  Expr starts_run(Expr rank) const {
    return unequal(key_at(rank), dropped_) & (in_range(rank, 1) | unequal(key_at(rank), key_at(rank - 1)));
  }

  int64_t items_at(size_t level) const { return count_ >> (kBlockBits * level); }
  Expr place_of_total(Expr block) const {
    return block * width_ + kernel::flatten(pool_, axes_.free, extents_of(axes_.free));
  }

  // `start` combined in order with fewer than two blocks of a level's items: updates at level 0, and totals above.
  Expr fold_items(const Accumulation& sum, size_t level, Range range, Expr start) const {
    const Expr step = pool_.fresh_var(2 * kBlock);
    const Expr item = range.begin + from_index(step, Scalar::I32);
    const int64_t items = items_at(level);
    const Expr value = level == 0 ? at_rank(item, sum.value)
                                  : load(totals_[level - 1], start->type, items * width_,
                                         place_of_total(to_index(item, false, 0, items - 1)));
    const Expr next = binary(sum.op, pool_.placeholder(step, 0, start->type), value);
    return fold_results(step, to_index(range.end - range.begin, false, 0, step.extent()), 1, {start}, {next})[0];
  }

  void add_block_totals(const Accumulation& sum) {
    const Expr identity = identity_of(sum.op, pool_, sum.value->type);
    for (size_t level = 1; items_at(level) > 1; ++level) {
      const int64_t span = int64_t{1} << (kBlockBits * level);
      const Expr block = pool_.fresh_var(items_at(level));
      const Expr key = key_at(block * span);
      const Expr is_in_one_run = unequal(key, dropped_) & equal(key, key_at(block * span + (span - 1)));
      const Expr first = from_index(block * kBlock, Scalar::I32);
      const Expr total = fold_items(sum, level - 1, {first, first + kBlock}, identity);
      totals_.push_back(job_.add_scratch(block.extent() * width_ * bytes_of(identity->type)));
      add_pass("scatter-blocks", with_free(block), is_in_one_run,
               {totals_.back(), place_of_total(block), total, pool_.boolean(true)},
               work_of(kernel_).total() * kBlock / static_cast<double>(span));
    }
  }

  // `start` combined with any number of a level's items, all of one run.
  Expr combine_range(const Accumulation& sum, size_t level, Range range, Expr start) const {
    if (level == totals_.size()) return fold_items(sum, level, range, start);
    const Expr first_block = (range.begin + (kBlock - 1)) >> kBlockBits;
    const Range blocks = {first_block, binary(Kind::Max, first_block, range.end >> kBlockBits)};
    const auto edge = [&](Expr block) { return select(blocks.begin < blocks.end, block << kBlockBits, range.end); };
    const Expr identity = identity_of(sum.op, pool_, start->type);
    const Expr head = fold_items(sum, level, {range.begin, edge(blocks.begin)}, start);
    const Expr middle = combine_range(sum, level + 1, blocks, identity);
    const Expr tail = fold_items(sum, level, {edge(blocks.end), range.end}, identity);
    return binary(sum.op, head, binary(sum.op, middle, tail));
  }

  // Each launch takes the next stretch of ranks, so that no loop is too long.
  void apply_in_order() {
    const int64_t most = trips_at_once(kernel_);
    const int64_t rounds = ceil_div(count_, most);
    const Expr offset = pool_.fresh_var(std::min(count_, most));
    Shader shader(kernel_.pool, buffers_in(job_), ceil_div(offset.extent() * width_, group_size_), group_size_,
                  {"scatter-in-order"});
    const Expr exists = Shader::bind(with_free(offset), shader.group * group_size_ + shader.invocation, shader.body);
    shader.parameters[0] = pool_.fresh_var(rounds);
    const Expr first = shader.parameters[0] * most;
    const Expr rank = kernel::min_index(first + offset, count_ - 1);
    const Expr resumes_run = in_range(offset, 1) & unequal(key_at(rank), dropped_);
    const Expr end = binary(Kind::Min, count_below(key_at(rank) + 1), from_index(first + most, Scalar::I32));
    const Expr length = to_index(end - from_index(rank, Scalar::I32), true, 0, offset.extent());

    const Expr step = pool_.fresh_var(offset.extent());
    Block body;
    Shader::bind(axes_.keyed, sorter_.place_at(pool_.index(0), rank + step), body);
    body.push_back(write_all(stores_));
    shader.body.push_back(if_then(exists & in_range(first + offset, count_) & (starts_run(rank) | resumes_run),
                                  {for_range(step, pool_.index(0), length, std::move(body))}));
    const double operations = work_of(kernel_).total() / static_cast<double>(rounds) +
                              kSerialStepOperations * static_cast<double>(step.extent());
    const Job::Launch launch = job_.add(std::move(shader), operations);
    for (int64_t i = 1; i < rounds; ++i) job_.launches.emplace_back(launch).parameters[0] = i;
  }

  const kernel::Kernel& kernel_;
  Job& job_;
  kernel::Pool& pool_;
  int64_t group_size_;
  kernel::Stores stores_;
  Axes axes_;
  int64_t count_;  // Of the updates that are sorted.
  int64_t width_;  // Elements of each.
  Expr key_;
  Expr dropped_;  // The key of updates that are out of bounds, which is above all others.
  Sorter sorter_;
  std::vector<int> totals_;  // A buffer for each level from 1 on.
};

}  // namespace

void add_sorted_scatter(const kernel::Kernel& kernel, const Target& target, Job& job) {
  SortedScatter(kernel, target, job).schedule();
}

}  // namespace canter::gpu
