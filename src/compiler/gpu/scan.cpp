// schedule_scan(): reduce, then scan. No workgroup waits for another, and sums are grouped as in a tree.
//
//   if a line is several tiles:
//     for each tile:  store its total
//     scan the totals, in the same way
//   for each tile, by a team of invocations:
//     load the elements into shared memory              // Neighbouring invocations take neighbouring elements.
//     each invocation scans 8 consecutive ones, and the team scans their totals
//     store the results from shared memory              // Neighbours again.
#include "compiler/gpu/scan.h"

#include "compiler/gpu/reductions.h"
#include "compiler/gpu/workgroup.h"
#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

using kernel::ceil_div;

constexpr int64_t kRun = 8;              // Elements of one invocation.
constexpr int64_t kLongestInOrder = 16;  // A line up to this long is left to one invocation.
constexpr double kScanOperations = 30;   // For each element, beside computing it.

// One launch over all tiles of all lines.
class TilePass {
 public:
  TilePass(const LineScan& scan, int64_t team_size, int64_t group_size, const Job& job)
      : scan_(scan),
        team_size_(team_size),
        tile_(loop_var(*scan.pool, ceil_div(scan.step.extent(), team_size * kRun))),
        tile_count_(product(kernel::extents_of(scan.lines)) * tile_.extent()),
        shader_(scan.pool, buffers_in(job), ceil_div(tile_count_, group_size / team_size), group_size,
                {"scan", {{"team_size", team_size}}}),
        member_(floor_mod(shader_.invocation, team_size)),
        tile_number_(shader_.group * (group_size / team_size) + floor_div(shader_.invocation, team_size)) {
    Exprs vars = scan.lines;
    if (tile_.is(Kind::Var)) vars.push_back(tile_);
    has_tile_ = Shader::bind(vars, tile_number_, shader_.body);
  }

  Shader store_totals(int totals) && {
    const Variable sum(shader_, scan_.init->type);
    shader_.body.push_back(write_all({sum.becomes(identity())}));
    for_each_element([&](Expr /*offset*/, Expr exists) {
      return sum.becomes(binary(scan_.op, *sum, select(exists, scan_.element.value, identity())));
    });
    const Expr total = scan_over_team(shader_, shader_.body, scan_.op, *sum, team_size_).total;
    shader_.body.push_back(write_all({{totals, tile_number_, total, has_tile_ & in_range(member_, 1)}}));
    return std::move(shader_);
  }

  // `scanned_totals` has the result at the end of each tile, if a line has several.
  Shader store_results(std::optional<int> scanned_totals) && {
    const Scalar type = scan_.init->type;
    // One element of padding after each run keeps the invocations' runs in different banks.
    const int staged = shader_.add_array(MemorySpace::Workgroup, type, shader_.invocation.extent() * (kRun + 1));
    const Expr team_start = (shader_.invocation - member_) * (kRun + 1);
    const auto slot = [&](Expr offset) { return team_start + offset + floor_div(offset, kRun); };
    for_each_element([&](Expr offset, Expr exists) {
      return shader_.write(staged, slot(offset), select(exists, scan_.element.value, identity()));
    });
    shader_.body.push_back(barrier());

    const Expr run_start = shader_.invocation * (kRun + 1);
    Exprs running = {shader_.read(staged, run_start)};
    for (int64_t i = 1; i < kRun; ++i)
      running.push_back(binary(scan_.op, running.back(), shader_.read(staged, run_start + i)));
    const Expr run_total = keep(shader_, shader_.body, running.back());
    const Expr before_run = scan_over_team(shader_, shader_.body, scan_.op, run_total, team_size_).before;
    Expr before_tile = scan_.init;
    if (scanned_totals)
      before_tile = select(in_range(tile_, 1), scan_.init, load(*scanned_totals, type, tile_count_, tile_number_ - 1));
    Statement& results = shader_.body.emplace_back();
    for (int64_t i = 0; i < kRun; ++i) {
      const Expr within_tile = binary(scan_.op, before_run, running[i]);
      results.stores.push_back(shader_.write(staged, run_start + i, binary(scan_.op, before_tile, within_tile)));
    }
    results.stores = lower_serially(results.stores);
    shader_.body.push_back(barrier());

    for_each_element([&](Expr offset, Expr exists) {
      return kernel::Store{scan_.element.buffer, scan_.element.index, shader_.read(staged, slot(offset)),
                           exists & has_tile_};
    });
    return std::move(shader_);
  }

 private:
  Expr identity() const { return identity_of(scan_.op, *scan_.pool, scan_.init->type); }

  // Adds a loop in which the team's members take turns at the tile's elements, with the scan's step bound.
  void for_each_element(const std::function<kernel::Store(Expr offset, Expr exists)>& store) {
    const Expr turn = scan_.pool->fresh_var(kRun);
    const Expr offset = turn * team_size_ + member_;
    Block body;
    const Expr exists = Shader::bind({scan_.step}, tile_ * (team_size_ * kRun) + offset, body);
    body.push_back(write_all(lower_serially({store(offset, exists)})));
    append(shader_.body, for_all(turn, std::move(body)));
  }

  const LineScan& scan_;
  int64_t team_size_;
  Expr tile_;           // In its line.
  int64_t tile_count_;  // Of all lines.
  Shader shader_;
  Expr member_, tile_number_, has_tile_;
};

double operations_of(const LineScan& scan) {
  kernel::Kernel elements{.pool = scan.pool, .axes = {{scan.step}}, .stores = {scan.element}};
  for (Expr line : scan.lines) elements.axes.push_back({line});
  return work_of(elements).total() + kScanOperations * static_cast<double>(elements.points());
}

}  // namespace

std::optional<LineScan> find_line_scan(const kernel::Kernel& kernel) {
  const kernel::Store& store = kernel.stores[0];
  if (kernel.stores.size() != 1 || kernel.tile || !store.value.is(Kind::Scan) || !store.guard.is_constant(1))
    return std::nullopt;
  LineScan scan = {.pool = kernel.pool, .op = static_cast<Kind>(store.value->imm)};
  // A product rounds once for each element however it is grouped, so it needs the compensated steps of a serial scan.
  if (scan.op == Kind::Mul && is_real(store.value->type)) return std::nullopt;
  for (const kernel::Axis& axis : kernel.axes) {
    if (axis.order == kernel::Axis::Order::Parallel) {
      scan.lines.push_back(axis.var);
    } else if (std::exchange(scan.step, axis.var)) {
      return std::nullopt;
    }
  }
  if (!scan.step || scan.step.extent() <= kLongestInOrder ||
      std::abs(stride_of(store.index, scan.step).value_or(0)) != 1)
    return std::nullopt;
  scan.init = kernel::Substitution(scan.step, kernel.pool->index(0))(store.value[0]);
  scan.element = {store.buffer, store.index, store.value[1], store.guard};
  return scan;
}

void schedule_scan(const LineScan& scan, const Target& target, Job& job) {
  const int64_t group_size = roomy_group(target);
  const int64_t team_size = std::min(next_power_of_two(ceil_div(scan.step.extent(), kRun)), group_size);
  const int64_t tiles = ceil_div(scan.step.extent(), team_size * kRun);
  const double operations = operations_of(scan);
  std::optional<int> scanned_totals;
  if (tiles > 1) {
    const Scalar type = scan.init->type;
    const int64_t count = product(kernel::extents_of(scan.lines)) * tiles;
    const int totals = job.add_scratch(count * bytes_of(type));
    scanned_totals = job.add_scratch(count * bytes_of(type));
    job.add(TilePass(scan, team_size, group_size, job).store_totals(totals), operations);

    LineScan of_totals = scan;
    of_totals.step = scan.pool->fresh_var(tiles);
    const Expr place = kernel::flatten(*scan.pool, scan.lines, kernel::extents_of(scan.lines)) * tiles + of_totals.step;
    of_totals.element = {*scanned_totals, place, load(totals, type, count, place), scan.pool->boolean(true)};
    schedule_scan(of_totals, target, job);
  }
  job.add(TilePass(scan, team_size, group_size, job).store_results(scanned_totals), operations);
}

}  // namespace canter::gpu
