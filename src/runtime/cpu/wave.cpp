#include "runtime/cpu/wave.h"

#include <cmath>
#include <numeric>

namespace canter::runtime {
namespace {

constexpr double kMostUnitsPerThread = 16;
// From this much for each thread, a kernel's wait is nothing beside it, and taking turns would only spoil the caches.
constexpr double kLongOperations = 256 * kOperationsPerThread;

// The threads that the kernel could keep busy. One that is too small for a thread of its own takes part of one.
double width_of(const KernelStep& kernel) {
  const int64_t pieces = (kernel.tasks - 1) / std::max<int64_t>(kernel.grain, 1) + 1;
  if (pieces > 1) return static_cast<double>(pieces);
  return std::clamp(static_cast<double>(kernel.operations) / kOperationsPerThread, 0.0, 1.0);
}

bool gains_from_company(const KernelStep* kernel, int threads) {
  if (kernel == nullptr || kernel->tasks <= 0 || kernel->grain == 0) return false;
  return width_of(*kernel) < threads || static_cast<double>(kernel->operations) < kLongOperations * threads;
}

}  // namespace

WaveLayout lay_out_wave(std::span<const KernelStep* const> members, int threads) {
  WaveLayout layout;
  double total_width = 0;
  for (size_t i = 0; i < members.size(); ++i) {
    if (!gains_from_company(members[i], threads)) {
      layout.alone.push_back(i);
      continue;
    }
    layout.parts.push_back({i, members[i]->tasks});
    total_width += width_of(*members[i]);
  }
  const double seats = std::floor(std::min<double>(total_width, threads));
  if (layout.parts.size() < 2 || seats < 2) {
    layout.parts.clear();
    layout.alone.resize(members.size());
    std::iota(layout.alone.begin(), layout.alone.end(), 0);
    return layout;
  }

  // With fewer seats than threads each is one unit, so that the pool calls on no more threads than there are seats.
  const auto units_per_seat =
      static_cast<int64_t>(seats < threads ? 1 : std::clamp(std::ceil(total_width / seats), 1.0, kMostUnitsPerThread));
  layout.units = static_cast<int64_t>(seats) * units_per_seat;
  double next_seat = 0;
  for (WaveLayout::Part& part : layout.parts) {
    const double width = std::min(width_of(*members[part.member]), seats);
    const double own_seats = std::max(width, 1.0);
    if (next_seat >= seats) next_seat = 0;
    const double first = std::min(std::floor(next_seat), seats - own_seats);
    part.first_unit = static_cast<int64_t>(first) * units_per_seat;
    part.units = static_cast<int64_t>(own_seats) * units_per_seat;
    if (width < seats) next_seat += width;
  }
  return layout;
}

}  // namespace canter::runtime
