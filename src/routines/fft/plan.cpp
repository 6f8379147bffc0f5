// The tables for transforms of one length.
#include <bit>
#include <numbers>

#include "routines/fft/lanes.h"

namespace canter::fft {
namespace {

// Reduced to the first quadrant, so that 1, -i, -1 and i are exact.
std::complex<long double> root(int64_t k, int64_t length) {
  const long double angle = std::numbers::pi_v<long double> / 2 * static_cast<long double>(4 * k % length) / length;
  std::complex<long double> result(std::cos(angle), -std::sin(angle));
  for (int64_t quadrant = 4 * k / length; quadrant > 0; --quadrant) result = {result.imag(), -result.real()};
  return result;
}

int next_radix(int64_t span) {
  for (int odd = 3; odd <= kLargestRadix; odd += 2) {
    if (span % odd == 0) return odd;
  }
  // The last stage has no twiddles, so it is the widest.
  return span == 2 || span == 8 ? static_cast<int>(span) : 4;
}

}  // namespace

bool is_smooth(int64_t length) {
  for (int factor = 2; factor <= kLargestRadix && length > 1; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

Roots::Roots(int64_t length) : shift_(static_cast<int>(std::bit_width(static_cast<uint64_t>(length))) / 2) {
  for (int64_t k = 0; k < length; k += int64_t{1} << shift_) coarse_.push_back(root(k, length));
  for (int64_t k = 0; k < int64_t{1} << shift_; ++k) fine_.push_back(root(k, length));
}

template <typename T>
LanePlan<T>::LanePlan(int64_t signal_length, Kind transform) : kind(transform), length(signal_length), points(length) {
  const Roots roots(length);
  if ((kind == Kind::RealForward || kind == Kind::RealInverse) && length % 2 == 0) {
    points = length / 2;
    for (int64_t k = 0; k <= points / 2; ++k) untangle.push_back(roots.at<T>(k));
  }
  for (int64_t span = points; span > 1; span /= stages.back().radix) {
    Stage stage = {next_radix(span), span};
    for (int64_t j = 0; j < span / stage.radix; ++j) {
      for (int q = 1; q < stage.radix; ++q) stage.twiddles.push_back(roots.at<T>(j * q * (length / span)));
    }
    for (int q = 0; q < stage.radix; ++q) stage.roots.push_back(roots.at<T>(q * (length / stage.radix)));
    stages.push_back(std::move(stage));
  }
  for (int64_t frequency = 0; frequency < points; ++frequency) {
    int64_t place = 0;
    int64_t rest = frequency;
    for (const Stage& stage : stages) {
      place += rest % stage.radix * (stage.span / stage.radix);
      rest /= stage.radix;
    }
    places.push_back(static_cast<uint32_t>(place));
  }
  places.push_back(static_cast<uint32_t>(points));
}

template struct LanePlan<float>;
template struct LanePlan<double>;

}  // namespace canter::fft
