// Many transforms of one length at once, one in each vector lane. Every other FFT is made of these passes.
#pragma once

#include <complex>
#include <cstdint>
#include <vector>

namespace canter::fft {

enum class Kind : uint8_t { Forward, Inverse, RealForward, RealInverse };

constexpr int kLargestRadix = 61;
constexpr int kMostLanes = 16;

// Whether no prime factor of `length` is above kLargestRadix.
bool is_smooth(int64_t length);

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

template <typename T>
struct LanePlan {
  // `signal_length` must be smooth. The elements of a real signal must be adjacent.
  LanePlan(int64_t signal_length, Kind transform);

  // One level of decimation in frequency: blocks of `span` points are split `radix` ways.
  struct Stage {
    int radix;
    int64_t span;
    std::vector<std::complex<T>> twiddles;  // radix - 1 for each butterfly of a block.
    std::vector<std::complex<T>> roots;     // Of an odd radix.
  };

  Kind kind;
  int64_t length;
  int64_t points;  // Of the complex transform: half the length for a real signal of even length.
  std::vector<Stage> stages;
  std::vector<uint32_t> places;           // Where the stages leave each frequency, and one spare place.
  std::vector<std::complex<T>> untangle;  // Roots that relate a half-length transform to the real one.
};

// Transforms the lines, on all threads if there are enough. It is defined for float and double.
template <typename T>
void transform_lines(const LanePlan<T>& plan, const Lines<T>& lines);

}  // namespace canter::fft
