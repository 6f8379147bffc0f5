// FFTs of any length and rank, one axis at a time.
#include <algorithm>
#include <bit>
#include <memory>

#include "runtime/device/memory.h"
#include "runtime/routines/fft/lanes.h"
#include "runtime/routines/routines.h"
#include "support/thread_pool.h"

namespace canter {
namespace fft {
namespace {

constexpr int64_t kLongestAlone = 256;           // A longer line with few neighbours is folded to fill the lanes.
constexpr int64_t kLongestInLanes = 16384;       // Beyond it, a bundle of lines outgrows the cache.
constexpr int64_t kLargestPrimeInLanes = 32768;  // The convolution that it takes needs more room still.
constexpr int64_t kFewestFoldedRows = 3;         // Fewer would leave most lanes empty.
constexpr int64_t kElementsPerThread = 1 << 14;

// An array of shape [outer, length, inner], transformed along the middle. A real transform has no inner dimension.
struct Axis {
  int64_t outer, length, inner;
};

// Reads one array and writes another, which for a complex transform may be the same.
template <typename T>
using Pass = std::function<void(const T* from, T* to)>;

template <typename T>
Pass<T> make_pass(Axis axis, Kind kind, T scale);

template <typename T>
Allocation complex_array(int64_t size) {
  return Allocation(size * sizeof(std::complex<T>), Allocation::Lifetime::Brief);
}

template <typename T>
std::complex<T> multiply(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// Calls `body(line, first, last)` on pieces that cover `lines` lines of `length` elements.
template <typename Body>
void for_each_piece(int64_t lines, int64_t length, const Body& body) {
  parallel_for(lines * length, kElementsPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin / length; line * length < end; ++line) {
      body(line, std::max<int64_t>(begin - line * length, 0), std::min(end - line * length, length));
    }
  });
}

template <typename T>
Pass<T> direct_pass(Axis axis, Kind kind, T scale) {
  const auto strides = [&](bool is_signal, bool is_spectrum) {
    const int64_t elements = is_spectrum ? axis.length / 2 + 1 : axis.length;
    const int64_t parts = is_signal ? 1 : 2;
    return axis.inner == 1 ? Strides{0, elements * parts, parts}
                           : Strides{2 * elements * axis.inner, 2, 2 * axis.inner};
  };
  const Lines<T> shape = {.groups = axis.inner == 1 ? 1 : axis.outer,
                          .count = axis.inner == 1 ? axis.outer : axis.inner,
                          .from_strides = strides(kind == Kind::RealForward, kind == Kind::RealInverse),
                          .to_strides = strides(kind == Kind::RealInverse, kind == Kind::RealForward),
                          .scale = scale};
  return [shape, plan = LanePlan<T>(axis.length, kind)](const T* from, T* to) {
    Lines<T> lines = shape;
    lines.from = from;
    lines.to = to;
    transform_lines(plan, lines);
  };
}

// Folds each line into a matrix: transforms of its columns, twiddles, and transforms of its rows.
template <typename T>
Pass<T> folded_pass(Axis axis, Kind kind, T scale) {
  int64_t rows = 1;
  for (int64_t factor = 2; factor * factor <= axis.length; ++factor) {
    if (axis.length % factor == 0) rows = factor;
  }
  const int64_t columns = axis.length / rows;
  const auto twiddles = std::make_shared<std::vector<std::complex<T>>>(axis.length + kMostLanes);
  const Roots roots(axis.length);
  for_each_piece(rows, columns, [&](int64_t row, int64_t first, int64_t last) {
    for (int64_t column = first; column < last; ++column) {
      const std::complex<T> root = roots.at<T>(row * column);
      (*twiddles)[row * columns + column] = kind == Kind::Forward ? root : std::conj(root);
    }
  });
  return [=, down = LanePlan<T>(rows, kind), across = LanePlan<T>(columns, kind)](const T* from, T* to) {
    const int64_t step = 2 * axis.inner;
    const int64_t lines = axis.outer * axis.inner;
    const int64_t grain = lines < 2 * thread_count() ? lines : 1 + kElementsPerThread / axis.length;
    parallel_for(lines, grain, [&](int64_t begin, int64_t end) {
      const Allocation matrix = complex_array<T>(axis.length);
      for (int64_t line = begin; line < end; ++line) {
        const int64_t start = line / axis.inner * axis.length * step + line % axis.inner * 2;
        transform_lines(down, {1,
                               columns,
                               from + start,
                               {0, step, columns * step},
                               matrix.as<T>(),
                               {0, 2, 2 * columns},
                               1,
                               reinterpret_cast<const T*>(twiddles->data())});
        transform_lines(across,
                        {1, rows, matrix.as<T>(), {0, 2 * columns, 2}, to + start, {0, step, rows * step}, scale});
      }
    });
  };
}

// The least length of the form 2^a, 3 * 2^a or 5 * 2^a that is at least `length`.
int64_t padded_length(int64_t length) {
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length)));
  for (const int64_t eighths : {5, 6}) {
    if (power / 8 * eighths >= length) return power / 8 * eighths;
  }
  return power;
}

// Bluestein's method, for a length that cannot be folded: a convolution with a chirp, at a length that can.
template <typename T>
Pass<T> chirp_pass(Axis axis, Kind kind, T scale) {
  using Complex = std::complex<T>;
  const int64_t length = axis.length;
  const int64_t padded = padded_length(2 * length - 1);
  const int64_t lines = axis.outer * axis.inner;
  const Roots roots(2 * length);
  std::vector<Complex> chirp(length);
  std::vector<Complex> filter(padded);
  for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), ++k) {
    chirp[k] = kind == Kind::Forward ? roots.at<T>(square) : std::conj(roots.at<T>(square));
    filter[k] = filter[(padded - k) % padded] = std::conj(chirp[k]);
  }
  auto* filter_parts = reinterpret_cast<T*>(filter.data());
  make_pass<T>({1, padded, 1}, Kind::Forward, scale / static_cast<T>(padded))(filter_parts, filter_parts);

  return [=, forward = make_pass<T>({lines, padded, 1}, Kind::Forward, 1),
          inverse = make_pass<T>({lines, padded, 1}, Kind::Inverse, 1)](const T* from, T* to) {
    const Allocation memory = complex_array<T>(lines * padded);
    auto* work = memory.as<Complex>();
    const auto start = [&](int64_t line) { return line / axis.inner * length * axis.inner + line % axis.inner; };
    for_each_piece(lines, padded, [&](int64_t line, int64_t first, int64_t last) {
      const Complex* signal = reinterpret_cast<const Complex*>(from) + start(line);
      for (int64_t k = first; k < last; ++k) {
        work[line * padded + k] = k < length ? multiply(signal[k * axis.inner], chirp[k]) : Complex();
      }
    });
    forward(memory.as<T>(), memory.as<T>());
    for_each_piece(lines, padded, [&](int64_t line, int64_t first, int64_t last) {
      for (int64_t k = first; k < last; ++k) work[line * padded + k] = multiply(work[line * padded + k], filter[k]);
    });
    inverse(memory.as<T>(), memory.as<T>());
    for_each_piece(lines, length, [&](int64_t line, int64_t first, int64_t last) {
      Complex* result = reinterpret_cast<Complex*>(to) + start(line);
      for (int64_t k = first; k < last; ++k) result[k * axis.inner] = multiply(work[line * padded + k], chirp[k]);
    });
  };
}

// A real transform as a complex one of the same length.
template <typename T>
Pass<T> widened_pass(Axis axis, Kind kind, T scale) {
  using Complex = std::complex<T>;
  const bool forward = kind == Kind::RealForward;
  return [=, pass = make_pass<T>(axis, forward ? Kind::Forward : Kind::Inverse, scale)](const T* from, T* to) {
    const int64_t length = axis.length;
    const int64_t half = length / 2 + 1;
    const Allocation memory = complex_array<T>(axis.outer * length);
    for_each_piece(axis.outer, length, [&](int64_t line, int64_t first, int64_t last) {
      Complex* work = memory.as<Complex>() + line * length;
      if (forward) {
        std::copy(from + line * length + first, from + line * length + last, work + first);
        return;
      }
      const Complex* spectrum = reinterpret_cast<const Complex*>(from) + line * half;
      for (int64_t k = first; k < last; ++k) work[k] = k < half ? spectrum[k] : std::conj(spectrum[length - k]);
    });
    pass(memory.as<T>(), memory.as<T>());
    for_each_piece(axis.outer, forward ? half : length, [&](int64_t line, int64_t first, int64_t last) {
      const Complex* work = memory.as<Complex>() + line * length;
      if (forward) {
        std::copy(work + first, work + last, reinterpret_cast<Complex*>(to) + line * half + first);
        return;
      }
      for (int64_t k = first; k < last; ++k) to[line * length + k] = work[k].real();
    });
  };
}

template <typename T>
Pass<T> make_pass(Axis axis, Kind kind, T scale) {
  const int64_t prime = largest_prime_factor(axis.length);
  const bool folds = prime <= kLargestPrimeInLanes && axis.length / prime >= kFewestFoldedRows;
  const int64_t neighbours = axis.inner == 1 ? axis.outer : axis.inner;
  const bool fills_lanes = neighbours >= 8 && prime <= kLargestPrimeInLanes;
  const bool is_better_folded = folds && axis.length > kLongestInLanes && axis.inner == 1;
  if (axis.length <= kLongestAlone || (fills_lanes && !is_better_folded)) return direct_pass(axis, kind, scale);
  if (kind == Kind::RealForward || kind == Kind::RealInverse) return widened_pass(axis, kind, scale);
  return folds ? folded_pass(axis, kind, scale) : chirp_pass(axis, kind, scale);
}

template <typename T>
Routine prepare(const RoutineStep& step) {
  const std::string_view type = std::string_view(step.config).substr(0, step.config.size() - 1);
  const int rank = step.config.back() - '0';
  const bool inverse = type.starts_with('I');
  const bool real = type.ends_with("RFFT");
  Ints shape = step.specs[real && !inverse ? 1 : 0].shape;  // Of the complex side.
  shape.pop_back();
  const int64_t size = product(shape);
  const int64_t last_length = real ? step.specs[inverse ? 1 : 0].shape.back() : shape.back();

  // From the last axis to the first, or for an inverse the other way, so that the real pass meets the signal.
  std::vector<Pass<T>> passes;
  int64_t inner = 1;
  for (int i = 0; i < rank; ++i) {
    const int64_t stored = shape[shape.size() - 1 - i];
    const Axis axis = {size / stored / inner, i == 0 ? last_length : stored, inner};
    const Kind complex_kind = inverse ? Kind::Inverse : Kind::Forward;
    const Kind real_kind = inverse ? Kind::RealInverse : Kind::RealForward;
    passes.push_back(
        make_pass<T>(axis, real && i == 0 ? real_kind : complex_kind, inverse ? T(1) / axis.length : T(1)));
    inner *= stored;
  }
  if (inverse) std::ranges::reverse(passes);

  return [passes = std::move(passes), spare_size = real && inverse && rank > 1 ? size : 0](void* const* buffers) {
    const Allocation spare = spare_size > 0 ? complex_array<T>(spare_size) : Allocation();
    const T* from = static_cast<const T*>(buffers[0]);
    for (const Pass<T>& pass : passes) {
      T* to = spare_size > 0 && &pass != &passes.back() ? spare.as<T>() : static_cast<T*>(buffers[1]);
      pass(from, to);
      from = to;
    }
  };
}

}  // namespace
}  // namespace fft

Routine prepare_fft(const RoutineStep& step) {
  return step.specs[0].dtype == DType::F32 ? fft::prepare<float>(step) : fft::prepare<double>(step);
}

}  // namespace canter
