// Many transforms of one length at once, one in each vector lane. Every other FFT is made of these passes.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <vector>

namespace canter::fft {

enum class Kind : uint8_t { Forward, Inverse, RealForward, RealInverse };

constexpr int kLargestUnrolledRadix = 8;
constexpr int kLargestRadix = 61;  // Of a butterfly that is computed term by term.
constexpr int kMostLanes = 16;

int64_t largest_prime_factor(int64_t length);

// exp(-2 pi i k / length) for any k below `length`, to full precision, from two small tables.
class Roots {
 public:
  explicit Roots(int64_t length);

  template <typename T>
  std::complex<T> at(int64_t k) const {
    const Wide a = coarse_[k >> shift_];
    const Wide b = fine_[k & ((int64_t{1} << shift_) - 1)];
    return {static_cast<T>(a.real() * b.real() - a.imag() * b.imag()),
            static_cast<T>(a.real() * b.imag() + a.imag() * b.real())};
  }

 private:
  using Wide = std::complex<long double>;
  int shift_;
  std::vector<Wide> coarse_, fine_;
};

// Distances in scalars between groups of lines, between the lines of a group, and between the elements of a line.
struct Strides {
  int64_t group = 0;
  int64_t line = 0;
  int64_t element = 0;
};

template <typename T>
struct Lines {
  int64_t groups = 1;
  int64_t count = 1;  // In each group.
  const T* from = nullptr;
  Strides from_strides;
  T* to = nullptr;  // May be `from`, with the same strides.
  Strides to_strides;
  T scale = 1;
  // If set, complex factors for the results, laid out like a group of `to`, whose lines must then be adjacent.
  // kMostLanes more follow them.
  const T* weights = nullptr;
};

// Plain ones use no convolution, and so have no radix above kLargestRadix.
enum class Butterflies : uint8_t { Any, Plain };

template <typename T>
struct Convolution;

template <typename T>
struct LanePlan {
  // The elements of a real signal must be adjacent.
  LanePlan(int64_t signal_length, Kind transform, Butterflies butterflies = Butterflies::Any);

  // One level of decimation in frequency: blocks of `span` points are split `radix` ways.
  struct Stage {
    int radix;
    int64_t span;
    std::vector<std::complex<T>> twiddles;  // radix - 1 for each butterfly of a block.
    // Of an odd radix. Unless it is unrolled, the matrix of root j k, for j and k from 1 to half the radix.
    std::vector<std::complex<T>> roots;
    std::shared_ptr<const Convolution<T>> convolution;  // Stands for those, if the radix is a large prime.
  };

  Kind kind;
  int64_t length;
  int64_t points;            // Of the complex transform: half the length for a real signal of even length.
  int64_t spare_points = 0;  // The room that the convolutions need.
  std::vector<Stage> stages;
  std::vector<uint32_t> places;           // Where the stages leave each result, and one spare place.
  std::vector<std::complex<T>> untangle;  // Roots that relate a half-length transform to the real one.
};

// A transform of prime length p as cyclic convolutions, each of which takes two transforms of a length with small
// factors. Rader's method reorders the points, and has length p - 1. Bluestein's multiplies them by a chirp, and pads
// them to twice a length of at least p. Half of those are zeros, so its even and its odd frequencies are convolved
// apart, at that length.
template <typename T>
struct Convolution {
  Convolution(int64_t prime, int64_t length);

  LanePlan<T> plan;
  std::vector<std::complex<T>> filters[2];  // Spectra over their lengths, at the plan's places. Rader's has one.
  std::vector<uint32_t> powers;             // Rader's: those of a generator, modulo p.
  // Bluestein's: the chirp, and that with the twiddles into the odd frequencies, and out of them.
  std::vector<std::complex<T>> chirps[3];
};

// Transforms the lines, on all threads if there are enough. It is defined for float and double.
template <typename T>
void transform_lines(const LanePlan<T>& plan, const Lines<T>& lines);

}  // namespace canter::fft
