// The tables for transforms of one length.
#include <algorithm>
#include <bit>
#include <numbers>

#include "runtime/routines/fft/lanes.h"

namespace canter::fft {
namespace {

// Reduced to the first quadrant, so that 1, -i, -1 and i are exact.
std::complex<long double> root(int64_t k, int64_t length) {
  const long double angle = std::numbers::pi_v<long double> / 2 * static_cast<long double>(4 * k % length) / length;
  std::complex<long double> result(std::cos(angle), -std::sin(angle));
  for (int64_t quadrant = 4 * k / length; quadrant > 0; --quadrant) result = {result.imag(), -result.real()};
  return result;
}

int64_t next_radix(int64_t span) {
  const int64_t odd = span >> std::countr_zero(static_cast<uint64_t>(span));
  for (int64_t factor = 3; factor * factor <= odd; factor += 2) {
    if (odd % factor == 0) return factor;
  }
  if (odd > 1) return odd;
  // The last stage has no twiddles, so it is the widest.
  return span == 2 || span == 8 ? span : 4;
}

// Costs are roughly in vector instructions for each point, with its loads, stores and twiddles; tuned on a Zen 3.
double butterfly_cost(int64_t radix) {
  switch (radix) {
    case 2: return 6;
    case 3: return 13;
    case 4: return 12;
    case 5: return 19;
    case 7: return 28;
    case 8: return 12;
    default: return 20 + 1.5 * static_cast<double>(radix);
  }
}

// Of a whole transform with no convolution in it.
double transform_cost(int64_t length) {
  double per_point = 0;
  for (int64_t span = length; span > 1; span /= next_radix(span)) per_point += butterfly_cost(next_radix(span));
  return per_point * static_cast<double>(length);
}

// The even length from `least` on that is the quickest to transform.
int64_t padded_length(int64_t least) {
  auto best = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
  for (const int64_t odd : {3, 5, 7, 9, 15, 21, 25, 27, 35, 45}) {
    int64_t length = 2 * odd;
    while (length < least) length *= 2;
    if (transform_cost(length) < transform_cost(best)) best = length;
  }
  return best;
}

// The length of the convolutions that transform `radix` points soonest, or 0 if a plain butterfly does.
int64_t convolution_length(int64_t radix) {
  if (radix <= kLargestUnrolledRadix) return 0;
  constexpr double kPassCost = 8;  // To gather, filter or scatter a point.
  const auto cost = [&](int64_t length) {
    const double convolutions = length < radix ? 1 : 2;
    return convolutions * (2 * transform_cost(length) + kPassCost * static_cast<double>(length + 2 * radix));
  };
  int64_t best = padded_length(radix);
  if (largest_prime_factor(radix - 1) <= kLargestRadix && cost(radix - 1) < cost(best)) best = radix - 1;
  return radix <= kLargestRadix && transform_cost(radix) <= cost(best) ? 0 : best;
}

using Spectrum = std::vector<std::complex<double>>;

// Over the length, so that a convolution needs no scaling.
Spectrum spectrum_of(Spectrum taps) {
  auto* parts = reinterpret_cast<double*>(taps.data());
  const Strides adjacent = {.element = 2};
  transform_lines(LanePlan<double>(std::ssize(taps), Kind::Forward, Butterflies::Plain),
                  {1, 1, parts, adjacent, parts, adjacent, 1 / static_cast<double>(taps.size())});
  return taps;
}

// 1, g, g^2... modulo the prime, for the least g whose powers are all the numbers below it but 0.
std::vector<uint32_t> generator_powers(int64_t prime) {
  for (int64_t generator = 2;; ++generator) {
    std::vector<uint32_t> powers = {1};
    for (int64_t power = generator; power != 1; power = power * generator % prime) {
      powers.push_back(static_cast<uint32_t>(power));
    }
    if (std::ssize(powers) == prime - 1) return powers;
  }
}

}  // namespace

int64_t largest_prime_factor(int64_t length) {
  for (int64_t factor = 2; factor * factor <= length; ++factor) {
    while (length % factor == 0 && length > factor) length /= factor;
  }
  return length;
}

Roots::Roots(int64_t length) : shift_(static_cast<int>(std::bit_width(static_cast<uint64_t>(length))) / 2) {
  for (int64_t k = 0; k < length; k += int64_t{1} << shift_) coarse_.push_back(root(k, length));
  for (int64_t k = 0; k < int64_t{1} << shift_; ++k) fine_.push_back(root(k, length));
}

template <typename T>
Convolution<T>::Convolution(int64_t prime, int64_t length) : plan(length, Kind::Forward, Butterflies::Plain) {
  filters[0].resize(length);
  if (length < prime) {
    const Roots roots(prime);
    powers = generator_powers(prime);
    Spectrum taps(length);
    for (int64_t k = 0; k < length; ++k) taps[k] = roots.at<double>(powers[(length - k) % length]);
    const Spectrum spectrum = spectrum_of(taps);
    // These are Gauss sums, whose magnitudes are known exactly.
    const double magnitude = std::sqrt(static_cast<double>(prime)) / static_cast<double>(length);
    filters[0][0] = static_cast<T>(-1 / static_cast<double>(length));
    for (int64_t k = 1; k < length; ++k) filters[0][plan.places[k]] = spectrum[k] * (magnitude / std::abs(spectrum[k]));
    return;
  }
  // The chirp turns by k^2 / 2p, and the twiddles by k / 2 length.
  const int64_t turn = 2 * prime * length;
  const Roots roots(turn);
  Spectrum taps(2 * length);
  for (int64_t k = 0; k < prime; ++k) {
    const int64_t angle = k * k % (2 * prime) * length;
    chirps[0].push_back(roots.at<T>(angle));
    chirps[1].push_back(roots.at<T>((angle + k * prime) % turn));
    chirps[2].push_back(roots.at<T>((angle + turn - k * prime) % turn));
    taps[k] = taps[(2 * length - k) % (2 * length)] = std::conj(roots.at<double>(angle));
  }
  const Spectrum spectrum = spectrum_of(taps);
  filters[1].resize(length);
  for (int64_t k = 0; k < 2 * length; ++k) filters[k % 2][plan.places[k / 2]] = spectrum[k];
}

template <typename T>
LanePlan<T>::LanePlan(int64_t signal_length, Kind transform, Butterflies butterflies)
    : kind(transform), length(signal_length), points(length) {
  const Roots roots(length);
  if ((kind == Kind::RealForward || kind == Kind::RealInverse) && length % 2 == 0) {
    points = length / 2;
    for (int64_t k = 0; k <= points / 2; ++k) untangle.push_back(roots.at<T>(k));
  }
  for (int64_t span = points; span > 1; span /= stages.back().radix) {
    Stage stage = {static_cast<int>(next_radix(span)), span};
    for (int64_t j = 0; j < span / stage.radix; ++j) {
      for (int q = 1; q < stage.radix; ++q) stage.twiddles.push_back(roots.at<T>(j * q * (length / span)));
    }
    if (const int64_t cycle = butterflies == Butterflies::Any ? convolution_length(stage.radix) : 0; cycle > 0) {
      stage.convolution = std::make_shared<const Convolution<T>>(stage.radix, cycle);
      spare_points = std::max(spare_points, cycle < stage.radix ? cycle : 2 * cycle);
    } else if (stage.radix > kLargestUnrolledRadix) {
      for (int k = 1; 2 * k < stage.radix; ++k) {
        for (int j = 1; 2 * j < stage.radix; ++j) {
          stage.roots.push_back(roots.at<T>(j * k % stage.radix * (length / stage.radix)));
        }
      }
    } else {
      for (int q = 0; q < stage.radix; ++q) stage.roots.push_back(roots.at<T>(q * (length / stage.radix)));
    }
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
  // An inverse transform is a forward one read backwards.
  if (kind == Kind::Inverse || kind == Kind::RealInverse) std::reverse(places.begin() + 1, places.end());
  places.push_back(static_cast<uint32_t>(points));
}

template struct LanePlan<float>;
template struct LanePlan<double>;

}  // namespace canter::fft
