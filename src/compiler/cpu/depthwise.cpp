// schedule_depthwise(): a convolution of each channel by itself, or of small groups, with vectors across the channels.
// Each channel of a group gets its own copy of the group's inputs in the stage.
//
//   parallel for each batch, block of rows, block of channels:
//     for each row:
//       stage the input's rows that are new to it, padded and widened    // In a ring that stays in L1.
//       for each few columns, vector of channels:
//         for each tap:  accumulators[column] += stage[...] * weight
//         run the epilogue
//
// With one spatial dimension there are only columns, and a whole block of them is staged at once.
#include <algorithm>
#include <numeric>

#include "compiler/cpu/schedule.h"
#include "compiler/kernel/contraction.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::cpu {
namespace {

using kernel::ceil_div;
using kernel::Kernel;
using kernel::Linear;
using kernel::Substitution;

constexpr int64_t kBlockBytes = 128;  // Of one pixel's channels.
constexpr int64_t kLongestStep = 32;  // A stride or a dilation.
constexpr int kMostColumns = 8;       // Their accumulators hide the latency of a multiply-add.
constexpr int kMostCode = 400;        // Instructions in all the copies.

// One spatial dimension, along which the input is read at pixel * stride + tap * dilation.
struct Window {
  Expr pixel, tap;
  int64_t stride = 0;
  int64_t dilation = 0;

  int64_t span(int64_t pixels) const { return (pixels - 1) * stride + (tap.extent() - 1) * dilation + 1; }
};

// If `input` depends on the two variables only through one sum of them.
std::optional<Window> window_of(Expr input, Expr pixel, Expr tap) {
  Window window = {pixel, tap};
  for (Expr node : kernel::post_order({input})) {
    if (std::ranges::none_of(node->args, [&](Expr arg) { return arg == pixel || arg == tap; })) continue;
    if (!node.is(Kind::Sum)) return std::nullopt;
    const int64_t by_pixel = Linear(node).factor_of(pixel);
    const int64_t by_tap = Linear(node).factor_of(tap);
    if (by_pixel <= 0 || by_tap <= 0) return std::nullopt;
    const int64_t unit = std::gcd(by_pixel, by_tap);
    if (window.stride == 0) window = {pixel, tap, by_pixel / unit, by_tap / unit};
    if (window.stride != by_pixel / unit || window.dilation != by_tap / unit) return std::nullopt;
  }
  if (window.stride == 0 || std::max(window.stride, window.dilation) > kLongestStep) return std::nullopt;
  return window;
}

// The variable for a group's input channels, if there are several.
Expr find_depth(const kernel::Contraction& sum) {
  const Expr source = largest_load(sum.lhs);
  return source && stride_of(source[0], sum.k.back()) == 1 ? sum.k.back() : Expr();
}

// A window for each tap, in the order of the kernel's axes, or none at all.
std::vector<Window> find_windows(const kernel::Contraction& sum) {
  std::vector<Window> windows;
  auto pixel = sum.m.rbegin();
  for (auto tap = sum.k.rbegin() + (find_depth(sum) ? 1 : 0); tap != sum.k.rend(); ++tap) {
    std::optional<Window> window;
    while (!window && pixel != sum.m.rend()) window = window_of(sum.lhs, *pixel++, *tap);
    if (!window) return {};
    windows.insert(windows.begin(), *window);
  }
  return windows;
}

struct Interval {
  int64_t first, count;
};

// The values of `var` for which each test of its range alone, in `root`, holds.
Interval where_in_range(Expr root, Expr var) {
  int64_t first = 0;
  int64_t end = var.extent();
  for (Expr node : kernel::post_order({root})) {
    if (!node.is(Kind::InRange) || !(node[0] - var).is(Kind::Const)) continue;
    const int64_t start = -(node[0] - var)->imm;
    first = std::max(first, start);
    end = std::min(end, start + node->imm);
  }
  return {first, end - first};
}

class DepthwiseBuilder {
 public:
  DepthwiseBuilder(const Kernel& kernel, const kernel::Contraction& sum, std::vector<Window> windows,
                   const Target& target)
      : kernel_(kernel),
        sum_(sum),
        windows_(std::move(windows)),
        target_(target),
        pool_(*kernel.pool),
        procedure_(kernel.pool, kernel.buffer_count, {"depthwise"}),
        type_(sum.accumulator_type()),
        lanes_(target.lanes(type_)),
        channel_(kernel.axes.back().var),
        depth_(find_depth(sum)) {}

  Procedure build() && {
    const Expr task = cut_tasks();
    band_ = windows_.size() == 1 ? rows_->size : 1;
    for (const Window& window : windows_)
      stage_shape_.push_back(window.span(&window == windows_.data() ? band_ : window.pixel.extent()));
    if (depth_) stage_shape_.push_back(depth_.extent());
    stage_shape_.push_back(channels_->size);
    stage_ = procedure_.add_scratch(product(stage_shape_) * bytes_of(type_));
    const Expr first_row = loop_var(pool_, rows_->size / band_);
    const Block each_band = {scope({stage(first_row)}), scope(convolve(first_row))};
    procedure_.body = {procedure_.for_tasks(task, for_all(first_row, each_band))};
    procedure_.grain = grain_for(procedure_.tasks, work_of(kernel_).operations / 2);
    return std::move(procedure_);
  }

 private:
  // As many rows as widen to a quarter of the second-level cache, but at least as many as their margins.
  int64_t choose_rows(int64_t channels) const {
    const Window& first = windows_[0];
    int64_t row_bytes = (depth_ ? depth_.extent() : 1) * channels * bytes_of(type_);
    for (const Window& window : std::span(windows_).subspan(1)) row_bytes *= window.span(window.pixel.extent());
    const int64_t fitting = (target_.cpu.l2_bytes / 4 / row_bytes - first.span(1)) / first.stride + 1;
    const int64_t blocks = ceil_div(first.pixel.extent(), std::max(fitting, first.span(1)));
    return ceil_div(first.pixel.extent(), blocks);
  }

  Expr cut_tasks() {
    Exprs outer;
    for (const kernel::Axis& axis : kernel_.axes) {
      if (axis.var != channel_ && std::ranges::count(windows_, axis.var, &Window::pixel) == 0)
        outer.push_back(axis.var);
    }
    const int64_t vectors = ceil_div(channel_.extent(), lanes_);
    const int64_t blocks =
        std::min(ceil_div((depth_ ? depth_.extent() : 1) * vectors * lanes_ * bytes_of(type_), kBlockBytes), vectors);
    const int64_t channels = std::min(ceil_div(vectors, blocks) * lanes_, channel_.extent());
    const int64_t rows = choose_rows(channels);
    Ints counts = kernel::extents_of(outer);
    counts.insert(counts.end(), {ceil_div(windows_[0].pixel.extent(), rows), ceil_div(channel_.extent(), channels)});

    const Expr task = loop_var(pool_, product(counts));
    const Exprs digits = kernel::unflatten(task, counts);
    for (size_t i = 0; i < outer.size(); ++i) outer_.emplace_back(outer[i], digits[i]);
    rows_.emplace(windows_[0].pixel, rows, digits.end()[-2]);
    channels_.emplace(channel_, channels, digits.back());
    return task;
  }

  void localize(Substitution& substitution, Expr channel) const {
    for (const auto& [var, value] : outer_) substitution.set(var, value);
    substitution.set(channel_, channels_->start + channel);
  }

  // The input as a function of one place along each window.
  Expr input_at(const Exprs& places) const {
    return Substitution([&](Expr node, std::span<const Expr> args) -> Expr {
      if (!node.is(Kind::Sum)) return {};
      Linear sum(with_arguments(node, args));
      for (size_t i = 0; i < windows_.size(); ++i) {
        const Window& window = windows_[i];
        const int64_t unit = sum.factor_of(window.tap) / window.dilation;
        sum.add(places[i] - window.pixel * window.stride - window.tap * window.dilation, unit);
      }
      return sum.build();
    })(sum_.lhs);
  }

  // The margins' loads are out of bounds. Where a pixel's channels are all in or all out, one clamp serves them all.
  Expr with_pixels_clamped(Expr input) const {
    return Substitution([&](Expr node, std::span<const Expr> args) -> Expr {
      if (!node.is(Kind::Load)) return {};
      const LoadView view(node);
      Linear index(args[0]);
      const auto is_in_pixel = [&](const Linear::Term& term) {
        return term.atom.uses(channel_) || term.atom == depth_;
      };
      const Expr within = index.extract(is_in_pixel).build();
      const int64_t channels = within->hi + 1;
      if (within->lo < 0 || view.size % channels != 0 || !floor_mod(index.build(), channels).is_constant(0)) return {};
      const Expr pixel = kernel::clamp_index(floor_div(index.build(), channels), 0, view.size / channels - 1);
      return load(view.buffer, node->type, view.size, pixel * channels + within, view.is_written);
    })(input);
  }

  // The input's rows take turns in the stage.
  Expr place_in_stage(Exprs point) const {
    point[0] = floor_mod(point[0], stage_shape_[0]);
    return kernel::flatten(pool_, point, stage_shape_);
  }

  // Stages the input's `row`, which is number `own_row` of the task's. With more than one window, `column` is the place
  // along the last for each step of `across`.
  Block stage_row(Expr own_row, Expr row, const Loop& across, Expr column) {
    Exprs point = {own_row};
    std::vector<Loop> loops;
    for (size_t i = 1; i < stage_shape_.size(); ++i) {
      const bool is_across = i + 1 == windows_.size();
      loops.push_back(is_across ? across : Loop{pool_.fresh_var(stage_shape_[i])});
      point.push_back(is_across ? column : loops.back().var);
    }
    loops.back() = {point.back(), lanes_, static_cast<int>(ceil_div(channels_->size, lanes_)), /*overlaps=*/true};
    if (depth_ && depth_.extent() <= kernel::kUnrolledPoints)
      loops.end()[-2].copies = static_cast<int>(depth_.extent());
    Exprs places = point;
    places[0] = row;
    Substitution in_task;
    localize(in_task, point.back());
    if (depth_) in_task.set(depth_, point.end()[-2]);
    const kernel::Store store = {stage_, place_in_stage(point), in_task(with_pixels_clamped(input_at(places))),
                                 pool_.boolean(true)};
    return build_nest(target_, loops, {store}).loops();
  }

  // The places along a window at which the input is not its padding.
  Interval interior_of(size_t window) {
    Exprs places;
    for (const Window& each : windows_) places.push_back(pool_.fresh_var(each.span(each.pixel.extent())));
    return where_in_range(input_at(places), places[window]);
  }

  // Most pixels are not padding. They have a loop of their own, with no tests.
  Block stage_row(Expr own_row) {
    const Expr row = own_row + rows_->start * windows_[0].stride;
    if (windows_.size() == 1) return stage_row(own_row, row, {}, {});
    const int64_t width = stage_shape_[windows_.size() - 1];
    const Expr column = pool_.fresh_var(width);
    Block general = stage_row(own_row, row, {column}, column);
    const Interval rows = interior_of(0);
    const Interval columns = interior_of(windows_.size() - 1);
    if (rows.count <= 0 || 2 * columns.count < width) return general;

    const Expr inner_row = pool_.fresh_var(rows.count);
    const Expr inner = pool_.fresh_var(columns.count);
    Block quick =
        stage_row(own_row, inner_row + rows.first, {inner, 1, columns.count % 2 == 0 ? 2 : 1}, inner + columns.first);
    if (const int64_t margins = width - columns.count; margins > 0) {
      const Expr margin = pool_.fresh_var(margins);
      const Expr place = margin + kernel::clamp_index(margin + (1 - columns.first), 0, 1) * columns.count;
      const Loop across = {margin, 1, margins <= kernel::kUnrolledPoints ? static_cast<int>(margins) : 1};
      append(quick, stage_row(own_row, inner_row + rows.first, across, place));
    }
    const Expr is_inner = in_range(row - rows.first, rows.count);
    return {if_then(is_inner, {let(inner_row, row - rows.first, std::move(quick))}),
            if_then(~is_inner, std::move(general))};
  }

  // Those of the rows that the band from `first_row` reads, and that the one before it did not.
  Statement stage(Expr first_row) {
    const Expr own_row = pool_.fresh_var(windows_[0].span(rows_->size));
    const Expr top = first_row * windows_[0].stride;
    const int64_t shared = std::max<int64_t>(stage_shape_[0] - windows_[0].stride, 0);
    return for_range(own_row, top + kernel::min_index(first_row, 1) * shared, top + stage_shape_[0],
                     stage_row(own_row));
  }

  Block convolve(Expr first_row) {
    const Expr in_band = loop_var(pool_, band_);
    const Expr row = first_row + in_band;
    const Expr channel = pool_.fresh_var(channels_->size);
    Exprs place;
    std::vector<Loop> loops;
    for (const Window& window : windows_) {
      const bool is_first = place.empty();
      if (!is_first || band_ > 1) loops.push_back({is_first ? in_band : window.pixel});
      place.push_back((is_first ? row : window.pixel) * window.stride + window.tap * window.dilation);
    }
    if (depth_) place.push_back(depth_);
    place.push_back(channel);

    Substitution in_task(windows_[0].pixel, rows_->start + row);
    localize(in_task, channel);
    const Expr staged = load(stage_, type_, product(stage_shape_), place_in_stage(place));
    const Expr total =
        reduce(Kind::Add, sum_.k, {in_task(kernel::Reduction(sum_.reduce).inits[0])}, {staged * in_task(sum_.rhs)});
    in_task.set(sum_.reduce, total);
    kernel::Stores stores = substitute(kernel_.stores, in_task);
    for (kernel::Store& store : stores) {
      if (kernel_.in_place) store.guard = store.guard & rows_->is_fresh(row) & channels_->is_fresh(channel);
    }

    const int64_t most = std::clamp(kMostCode / code_size(roots_of(stores)), 2, kMostColumns);
    const int64_t columns = loops.back().var.extent();
    loops.back().copies = static_cast<int>(ceil_div(columns, ceil_div(columns, most)));
    // Neighbouring columns then share their inputs, which stay in registers beside the weights.
    const bool unrolls = !depth_ && 2 * sum_.k.back().extent() + loops.back().copies < target_.cpu.registers;
    loops.push_back({channel, lanes_});
    return build_nest(target_, loops, stores, {.once = kernel_.in_place, .unrolls_terms = unrolls}).loops();
  }

  const Kernel& kernel_;
  const kernel::Contraction& sum_;
  std::vector<Window> windows_;
  const Target& target_;
  kernel::Pool& pool_;
  Procedure procedure_;
  Scalar type_;
  int lanes_;
  Expr channel_;
  Expr depth_;  // It may be null.

  std::vector<std::pair<Expr, Expr>> outer_;  // The other axes, and their values in this task.
  std::optional<Pieces> rows_, channels_;
  int64_t band_ = 0;  // Rows that are staged and convolved together.
  Ints stage_shape_;
  int stage_ = 0;
};

// The LHS is the input.
std::optional<kernel::Contraction> find_convolution(const Kernel& kernel) {
  std::optional<kernel::Contraction> sum = find_contraction(kernel);
  if (!sum || sum->multiply != Kind::Mul || sum->batch.empty()) return std::nullopt;
  return sum->m_size() >= sum->n_size() ? *sum : sum->transposed();
}

// Joins the axes of the groups and of a group's results, if they are the last two.
Kernel with_one_channel_axis(Kernel kernel, const kernel::Contraction& sum) {
  const Expr member = kernel.axes.back().var;
  if (sum.n != Exprs{member} || kernel.axes.end()[-2].var != sum.batch.back()) return kernel;
  const Expr channel = kernel.pool->fresh_var(sum.batch.back().extent() * member.extent());
  Substitution joined(member, channel - floor_div(channel, member.extent()) * member.extent());
  joined.set(sum.batch.back(), floor_div(channel, member.extent()));
  kernel.stores = substitute(kernel.stores, joined);
  kernel.axes.pop_back();
  kernel.axes.back().var = channel;
  return kernel;
}

}  // namespace

std::optional<Procedure> schedule_depthwise(const Kernel& grouped, const Target& target) {
  std::optional<kernel::Contraction> sum = find_convolution(grouped);
  if (!sum || find_windows(*sum).empty()) return std::nullopt;
  const Kernel kernel = with_one_channel_axis(grouped, *sum);
  sum = find_convolution(kernel);
  if (!sum || !sum->n.empty()) return std::nullopt;
  const Expr channel = kernel.axes.back().var;
  if (channel != sum->batch.back() || channel.extent() < target.lanes(sum->accumulator_type())) return std::nullopt;
  std::vector<Window> windows = find_windows(*sum);
  if (windows.empty()) return std::nullopt;
  return DepthwiseBuilder(kernel, *sum, std::move(windows), target).build();
}

}  // namespace canter::cpu
