// The vector kernel. It is all inlined into one function for each instruction set, so it takes vectors by reference.
#include "runtime/routines/fft/lanes.h"

#include <algorithm>
#include <span>
#include <utility>

#include "runtime/device/memory.h"
#include "support/thread_pool.h"

#define CANTER_INLINE inline __attribute__((always_inline))
#define CANTER_UNROLL _Pragma("GCC unroll 16")

namespace canter::fft {
namespace {

constexpr int64_t kBytesInCache = 24 << 10;
constexpr int64_t kPointsPerThread = 1 << 12;

// A plan's stages take points in order and leave them at its `places`. Transposed, and run from the last to the first,
// they take points at those places and leave the same transform in order.
enum class Flow : uint8_t { Direct, Transposed };

// Runs one stage on some of its blocks, with room for a convolution at `spare`. It is a call, since that has stages
// too.
template <typename T>
using StageFunction = void (*)(const typename LanePlan<T>::Stage& stage, Flow flow, void* points, int64_t count,
                               void* spare);

template <typename T, int kBytes, StageFunction<T> kRunStage>
class Kernel {
 public:
  using Stage = typename LanePlan<T>::Stage;
  static constexpr int kLanes = kBytes / sizeof(T);

  CANTER_INLINE Kernel(const LanePlan<T>& plan, const Lines<T>& lines, void* scratch)
      : plan_(plan), lines_(lines), places_(plan.places.data()), x_(static_cast<Point*>(scratch)) {}

  CANTER_INLINE void run(int64_t begin, int64_t end) {
    const int64_t bundles = (lines_.count + kLanes - 1) / kLanes;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t group = task / bundles;
      const int64_t line = task % bundles * kLanes;
      used_ = static_cast<int>(std::min<int64_t>(kLanes, lines_.count - line));
      load(lines_.from + group * lines_.from_strides.group + line * lines_.from_strides.line);
      transform();
      store(lines_.to + group * lines_.to_strides.group, line * lines_.to_strides.line);
    }
  }

  static CANTER_INLINE void run_stage(const Stage& stage, Flow flow, void* points, int64_t count, void* spare) {
    auto* begin = static_cast<Point*>(points);
    switch (stage.radix) {
      case 2: unrolled_stage<2>(stage, flow, begin, begin + count); break;
      case 3: unrolled_stage<3>(stage, flow, begin, begin + count); break;
      case 4: unrolled_stage<4>(stage, flow, begin, begin + count); break;
      case 5: unrolled_stage<5>(stage, flow, begin, begin + count); break;
      case 7: unrolled_stage<7>(stage, flow, begin, begin + count); break;
      case 8: unrolled_stage<8>(stage, flow, begin, begin + count); break;
      default: prime_stage(stage, flow, begin, begin + count, static_cast<Point*>(spare));
    }
  }

 private:
  typedef T Vector __attribute__((vector_size(kBytes), aligned(sizeof(T)), may_alias));
  static constexpr auto kEachLane = std::make_index_sequence<kLanes>();

  struct Point {
    Vector re, im;

    CANTER_INLINE Point operator+(const Point& b) const { return {re + b.re, im + b.im}; }
    CANTER_INLINE Point operator-(const Point& b) const { return {re - b.re, im - b.im}; }
    CANTER_INLINE Point operator*(T b) const { return {re * b, im * b}; }
    CANTER_INLINE Point operator*(const Point& b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
    CANTER_INLINE Point operator*(const std::complex<T>& b) const {
      return {re * b.real() - im * b.imag(), re * b.imag() + im * b.real()};
    }
    CANTER_INLINE Point conjugate() const { return {re, -im}; }
    CANTER_INLINE Point times_minus_i() const { return {im, -re}; }
  };

  // Between a point and the two vectors that hold its lanes' parts side by side.
  template <size_t... kLane>
  static CANTER_INLINE Point zip(const Point& p, std::index_sequence<kLane...> /*lanes*/) {
    return {__builtin_shufflevector(p.re, p.im, (kLane / 2 + kLane % 2 * kLanes)...),
            __builtin_shufflevector(p.re, p.im, (kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...)};
  }
  template <size_t... kLane>
  static CANTER_INLINE Point unzip(const Point& p, std::index_sequence<kLane...> /*lanes*/) {
    return {__builtin_shufflevector(p.re, p.im, (2 * kLane)...),
            __builtin_shufflevector(p.re, p.im, (2 * kLane + 1)...)};
  }

  static CANTER_INLINE Point read_adjacent(const T* from) {
    return unzip({*reinterpret_cast<const Vector*>(from), *reinterpret_cast<const Vector*>(from + kLanes)}, kEachLane);
  }

  // x86 shuffles are cheap within 16 bytes, and between whole blocks of that size.
  static constexpr int kBlockLanes = 16 / sizeof(T);

  // zip(), within each block.
  template <size_t... kLane>
  static CANTER_INLINE Point zip_in_blocks(const Point& p, std::index_sequence<kLane...> /*lanes*/) {
    constexpr auto kSource = [](size_t lane) { return lane - lane % kBlockLanes + lane % kBlockLanes / 2; };
    return {__builtin_shufflevector(p.re, p.im, (kSource(kLane) + kLane % 2 * kLanes)...),
            __builtin_shufflevector(p.re, p.im, (kSource(kLane) + kBlockLanes / 2 + kLane % 2 * kLanes)...)};
  }
  // Swaps the odd runs of kRun lanes in one vector with the even runs in the other.
  template <size_t kRun, size_t... kLane>
  static CANTER_INLINE Point swap_runs(const Point& p, std::index_sequence<kLane...> /*lanes*/) {
    return {__builtin_shufflevector(p.re, p.im, ((kLane & kRun) != 0 ? kLanes + kLane - kRun : kLane)...),
            __builtin_shufflevector(p.re, p.im, ((kLane & kRun) != 0 ? kLanes + kLane : kLane + kRun)...)};
  }

  struct Square {
    Vector rows[kLanes];

    // First each small square that is one block wide, and then the square of those.
    CANTER_INLINE void transpose() {
      CANTER_UNROLL for (int round = 1; round < kBlockLanes; round *= 2) {
        Square next;
        CANTER_UNROLL for (int i = 0; i < kLanes; i += 2) {
          const int source = i - i % kBlockLanes + i % kBlockLanes / 2;
          const Point pair = zip_in_blocks({rows[source], rows[source + kBlockLanes / 2]}, kEachLane);
          next.rows[i] = pair.re;
          next.rows[i + 1] = pair.im;
        }
        *this = next;
      }
      transpose_runs<kBlockLanes>();
    }

    template <int kRun>
    CANTER_INLINE void transpose_runs() {
      if constexpr (kRun < kLanes) {
        CANTER_UNROLL for (int i = 0; i < kLanes; ++i) {
          if ((i & kRun) != 0) continue;
          const Point pair = swap_runs<kRun>({rows[i], rows[i + kRun]}, kEachLane);
          rows[i] = pair.re;
          rows[i + kRun] = pair.im;
        }
        transpose_runs<2 * kRun>();
      }
    }
  };

  CANTER_INLINE bool is_halved() const { return plan_.points != plan_.length; }

  // The CPU does not foresee short lines that are read side by side. So each square of a bundle asks for as many bytes
  // of the next bundle, which follows it in memory.
  static CANTER_INLINE void prefetch_next(const T* bundle, int64_t line_stride, int64_t scalar) {
    constexpr int kCacheLine = 64;
    constexpr int64_t kPageBytes = 4096;
    if (line_stride * sizeof(T) >= kPageBytes) return;
    const char* share = reinterpret_cast<const char*>(bundle + (line_stride + scalar) * kLanes);
    CANTER_UNROLL for (int byte = 0; byte < kLanes * kBytes; byte += kCacheLine) {
      __builtin_prefetch(share + byte, 0, 2);
    }
  }

  // Scalar i of each lane's contiguous line goes to vector i * spacing. Unused lanes repeat the last line.
  CANTER_INLINE void load_rows(const T* from, int64_t scalars, int64_t spacing) {
    auto* to = reinterpret_cast<Vector*>(x_);
    const int64_t stride = lines_.from_strides.line;
    if (scalars < kLanes) {
      for (int64_t i = 0; i < scalars; ++i) {
        T* lanes = reinterpret_cast<T*>(to + i * spacing);
        for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = from[std::min(lane, used_ - 1) * stride + i];
      }
      return;
    }
    for (int64_t next = 0; next < scalars; next += kLanes) {
      const int64_t i = std::min(next, scalars - kLanes);  // The last square overlaps the one before.
      prefetch_next(from, stride, i);
      Square square;
      CANTER_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        square.rows[lane] = *reinterpret_cast<const Vector*>(from + std::min(lane, used_ - 1) * stride + i);
      }
      square.transpose();
      CANTER_UNROLL for (int j = 0; j < kLanes; ++j) to[(i + j) * spacing] = square.rows[j];
    }
  }

  CANTER_INLINE void load_points(const T* from, int64_t count) {
    const auto [group, line, element] = lines_.from_strides;
    if (element == 2) {
      load_rows(from, 2 * count, 1);
    } else if (line == 2 && used_ == kLanes) {
      for (int64_t i = 0; i < count; ++i) x_[i] = read_adjacent(from + i * element);
    } else {
      for (int64_t i = 0; i < count; ++i) {
        x_[i].re = x_[i].im = Vector{};
        for (int lane = 0; lane < used_; ++lane) {
          x_[i].re[lane] = from[i * element + lane * line];
          x_[i].im[lane] = from[i * element + lane * line + 1];
        }
      }
    }
  }

  CANTER_INLINE void load(const T* from) {
    const int64_t points = plan_.points;
    if (plan_.kind == Kind::RealForward) {
      load_rows(from, plan_.length, is_halved() ? 1 : 2);
      for (int64_t i = 0; !is_halved() && i < points; ++i) x_[i].im = Vector{};
      return;
    }
    load_points(from, plan_.kind == Kind::RealInverse ? plan_.length / 2 + 1 : points);
    if (plan_.kind != Kind::RealInverse) return;
    x_[0].im = Vector{};
    if (!is_halved()) {
      for (int64_t k = 1; 2 * k < points; ++k) x_[points - k] = x_[k].conjugate();
      return;
    }
    x_[points].im = Vector{};
    for (int64_t k = 0; 2 * k <= points; ++k) {
      const Point a = x_[k];
      const Point b = x_[points - k].conjugate();
      const Point odd = ((a - b) * std::conj(plan_.untangle[k])).times_minus_i();
      x_[k] = a + b - odd;
      x_[points - k] = (a + b + odd).conjugate();
    }
  }

  CANTER_INLINE const Point& result(int64_t k) const { return x_[places_[k]]; }

  // Makes the spectrum of a real signal from that of its even and odd samples taken as one complex signal.
  CANTER_INLINE void untangle() {
    const int64_t points = plan_.points;
    x_[points] = x_[0];
    for (int64_t k = 0; 2 * k <= points; ++k) {
      Point& low = x_[plan_.places[k]];
      Point& high = x_[plan_.places[points - k]];
      const Point even = (low + high.conjugate()) * T(0.5);
      const Point odd = ((low - high.conjugate()) * plan_.untangle[k]).times_minus_i() * T(0.5);
      low = even + odd;
      high = (even - odd).conjugate();
    }
  }

  // With one part to a result, only the real parts are stored.
  template <int kParts>
  CANTER_INLINE void store_rows(T* to, int64_t count) {
    const int64_t stride = lines_.to_strides.line;
    const T scale = lines_.scale;
    constexpr int64_t kPerSquare = kLanes / kParts;
    for (int64_t next = 0; count >= kPerSquare && next < count; next += kPerSquare) {
      const int64_t k = std::min(next, count - kPerSquare);
      prefetch_next(to, stride, k * kParts);
      Square square;
      CANTER_UNROLL for (int j = 0; j < kLanes; ++j) {
        const Point& point = result(k + j / kParts);
        square.rows[j] = (j % kParts == 0 ? point.re : point.im) * scale;
      }
      square.transpose();
      CANTER_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        if (lane < used_) *reinterpret_cast<Vector*>(to + lane * stride + k * kParts) = square.rows[lane];
      }
    }
    for (int64_t k = 0; count < kPerSquare && k < count; ++k) {
      const T* parts = reinterpret_cast<const T*>(&result(k));
      for (int i = 0; i < used_ * kParts; ++i) {
        to[i / kParts * stride + k * kParts + i % kParts] = parts[i % kParts * kLanes + i / kParts] * scale;
      }
    }
  }

  CANTER_INLINE void store_points(T* to, const T* weights, int64_t count) {
    const auto [group, line, element] = lines_.to_strides;
    const T scale = lines_.scale;
    for (int64_t k = 0; k < count; ++k) {
      Point point = result(k) * scale;
      if (weights != nullptr) point = point * read_adjacent(weights + k * element);
      if (line == 2 && used_ == kLanes) {
        *reinterpret_cast<Point*>(to + k * element) = zip(point, kEachLane);
        continue;
      }
      for (int lane = 0; lane < used_; ++lane) {
        to[k * element + lane * line] = point.re[lane];
        to[k * element + lane * line + 1] = point.im[lane];
      }
    }
  }

  CANTER_INLINE void store(T* group, int64_t offset) {
    if (plan_.kind == Kind::RealForward && is_halved()) untangle();
    const int64_t count = plan_.kind == Kind::RealForward ? plan_.length / 2 + 1 : plan_.points;
    if (plan_.kind == Kind::RealInverse && !is_halved()) {
      store_rows<1>(group + offset, count);
    } else if (plan_.kind == Kind::RealInverse || (lines_.to_strides.element == 2 && lines_.weights == nullptr)) {
      store_rows<2>(group + offset, count);
    } else {
      store_points(group + offset, lines_.weights != nullptr ? lines_.weights + offset : nullptr, count);
    }
  }

  static CANTER_INLINE void four_points(Point& a, Point& b, Point& c, Point& d) {
    const Point sum = a + c;
    const Point difference = a - c;
    const Point other_sum = b + d;
    const Point turned = (b - d).times_minus_i();
    a = sum + other_sum;
    b = difference + turned;
    c = sum - other_sum;
    d = difference - turned;
  }

  static CANTER_INLINE void eight_points(Point* p) {
    const T half_root_two = T(0.70710678118654752440L);
    Point even[4] = {p[0] + p[4], p[1] + p[5], p[2] + p[6], p[3] + p[7]};
    Point odd[4] = {p[0] - p[4], p[1] - p[5], (p[2] - p[6]).times_minus_i(), p[3] - p[7]};
    odd[1] = (odd[1] + odd[1].times_minus_i()) * half_root_two;
    odd[3] = (odd[3].times_minus_i() - odd[3]) * half_root_two;
    four_points(even[0], even[1], even[2], even[3]);
    four_points(odd[0], odd[1], odd[2], odd[3]);
    CANTER_UNROLL for (int i = 0; i < 4; ++i) {
      p[2 * i] = even[i];
      p[2 * i + 1] = odd[i];
    }
  }

  // Inputs j and radix - j meet conjugate roots, which halves the work.
  template <int kRadix>
  static CANTER_INLINE void odd_points(Point* p, const std::complex<T>* roots) {
    constexpr int kHalf = kRadix / 2;
    Point sums[kHalf + 1];
    Point differences[kHalf + 1];
    const Point first = p[0];
    CANTER_UNROLL for (int j = 1; j <= kHalf; ++j) {
      sums[j] = p[j] + p[kRadix - j];
      differences[j] = (p[kRadix - j] - p[j]).times_minus_i();
      p[0] = p[0] + sums[j];
    }
    CANTER_UNROLL for (int k = 1; k <= kHalf; ++k) {
      Point cosines = first + sums[1] * roots[k].real();
      Point sines = differences[1] * roots[k].imag();
      CANTER_UNROLL for (int j = 2; j <= kHalf; ++j) {
        cosines = cosines + sums[j] * roots[j * k % kRadix].real();
        sines = sines + differences[j] * roots[j * k % kRadix].imag();
      }
      p[k] = cosines + sines;
      p[kRadix - k] = cosines - sines;
    }
  }

  // The same for any odd radix, in place on x[0], x[step]... Two frequencies at once keep the adders busy.
  static CANTER_INLINE void any_odd_points(Point* x, int64_t step, int radix, const std::complex<T>* roots) {
    const int half = radix / 2;
    Point sums[kLargestRadix / 2];
    Point differences[kLargestRadix / 2];
    const Point first = x[0];
    Point total = first;
    for (int j = 0; j < half; ++j) {
      const Point low = x[(j + 1) * step];
      const Point high = x[(radix - j - 1) * step];
      sums[j] = low + high;
      differences[j] = (high - low).times_minus_i();
      total = total + sums[j];
    }
    x[0] = total;
    for (int next = 0; next < half; next += 2) {
      const int k = std::min(next, half - 2);
      const std::complex<T>* rows[2] = {roots + k * half, roots + (k + 1) * half};
      Point cosines[2] = {first, first};
      Point sines[2] = {};
      for (int j = 0; j < half; ++j) {
        CANTER_UNROLL for (int i = 0; i < 2; ++i) {
          cosines[i] = cosines[i] + sums[j] * rows[i][j].real();
          sines[i] = sines[i] + differences[j] * rows[i][j].imag();
        }
      }
      CANTER_UNROLL for (int i = 0; i < 2; ++i) {
        x[(k + i + 1) * step] = cosines[i] + sines[i];
        x[(radix - k - i - 1) * step] = cosines[i] - sines[i];
      }
    }
  }

  template <int kRadix>
  static CANTER_INLINE void butterfly(Point* p, const std::complex<T>* roots) {
    if constexpr (kRadix == 2) {
      const Point sum = p[0] + p[1];
      p[1] = p[0] - p[1];
      p[0] = sum;
    } else if constexpr (kRadix == 4) {
      four_points(p[0], p[1], p[2], p[3]);
    } else if constexpr (kRadix == 8) {
      eight_points(p);
    } else {
      odd_points<kRadix>(p, roots);
    }
  }

  template <int kRadix>
  static CANTER_INLINE void unrolled_stage(const Stage& stage, Flow flow, Point* begin, Point* end) {
    const int64_t step = stage.span / kRadix;
    const std::complex<T>* twiddles = stage.twiddles.data();
    const std::complex<T>* roots = stage.roots.data();
    for (Point* block = begin; block != end; block += step * kRadix) {
      for (int64_t j = 0; j < step; ++j) {
        Point p[kRadix];
        CANTER_UNROLL for (int q = 0; q < kRadix; ++q) p[q] = block[j + q * step];
        const bool has_twiddles = kRadix != 2 && kRadix != 8 && j != 0;  // Those two come only last.
        if (has_twiddles && flow == Flow::Transposed) {
          CANTER_UNROLL for (int q = 1; q < kRadix; ++q) p[q] = p[q] * twiddles[j * (kRadix - 1) + q - 1];
        }
        butterfly<kRadix>(p, roots);
        if (has_twiddles && flow == Flow::Direct) {
          CANTER_UNROLL for (int q = 1; q < kRadix; ++q) p[q] = p[q] * twiddles[j * (kRadix - 1) + q - 1];
        }
        CANTER_UNROLL for (int q = 0; q < kRadix; ++q) block[j + q * step] = p[q];
      }
    }
  }

  // Stages run depth first: a leaf, which is a block that fits the cache, takes all that remain before the next is
  // touched.
  static CANTER_INLINE int64_t leaf_points(const LanePlan<T>& plan) {
    for (const Stage& stage : plan.stages) {
      if (stage.span * sizeof(Point) <= kBytesInCache) return stage.span;
    }
    return plan.stages.empty() ? plan.points : plan.stages.back().span;
  }

  // Runs the stages of each block that starts with the leaf at `start`.
  static CANTER_INLINE void descend(std::span<const Stage> stages, Point* x, int64_t start, int64_t leaf,
                                    Point* spare) {
    for (const Stage& stage : stages) {
      if (stage.span > leaf && start % stage.span != 0) continue;
      kRunStage(stage, Flow::Direct, x + start, std::max(leaf, stage.span), spare);
    }
  }

  // Runs the transposed stages of each block that ends with the leaf before `end`.
  static CANTER_INLINE void ascend(std::span<const Stage> stages, Point* x, int64_t end, int64_t leaf) {
    for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
      if (stage->span > leaf && end % stage->span != 0) return;
      const int64_t count = std::max(leaf, stage->span);
      kRunStage(*stage, Flow::Transposed, x + end - count, count, nullptr);
    }
  }

  CANTER_INLINE void transform() {
    const int64_t leaf = leaf_points(plan_);
    Point* spare = x_ + plan_.points + 1;
    for (int64_t start = 0; start < plan_.points; start += leaf) descend(plan_.stages, x_, start, leaf, spare);
  }

  // The middle of a convolution, in registers: the last stage, the filter, and that stage transposed.
  template <int kRadix>
  static CANTER_INLINE void filter_points(const std::complex<T>* filter, Point* x, int64_t begin, int64_t end,
                                          const Point& offset, Point& sum) {
    for (int64_t k = begin; k < end; k += kRadix) {
      Point p[kRadix];
      CANTER_UNROLL for (int q = 0; q < kRadix; ++q) p[q] = x[k + q];
      butterfly<kRadix>(p, nullptr);
      if (k == 0) sum = p[0];
      CANTER_UNROLL for (int q = 0; q < kRadix; ++q) p[q] = p[q] * filter[k + q];
      if (k == 0) p[0] = p[0] + offset;
      butterfly<kRadix>(p, nullptr);
      CANTER_UNROLL for (int q = 0; q < kRadix; ++q) x[k + q] = p[q];
    }
  }

  // Convolves `x`, whose length is even, in place, adds `offset` to every term, and returns the sum that `x` had. The
  // second transform stands for an inverse one, so x[k] becomes term -k.
  static CANTER_INLINE Point convolve(const LanePlan<T>& plan, const std::complex<T>* filter, Point* x,
                                      const Point& offset) {
    const int64_t leaf = leaf_points(plan);
    const auto outer_stages = std::span(plan.stages).first(plan.stages.size() - 1);
    Point sum = {};
    for (int64_t start = 0; start < plan.points; start += leaf) {
      descend(outer_stages, x, start, leaf, nullptr);
      switch (plan.stages.back().radix) {
        case 2: filter_points<2>(filter, x, start, start + leaf, offset, sum); break;
        case 4: filter_points<4>(filter, x, start, start + leaf, offset, sum); break;
        default: filter_points<8>(filter, x, start, start + leaf, offset, sum);
      }
      ascend(outer_stages, x, start + leaf, leaf);
    }
    return sum;
  }

  // These two transform the points x[0], x[step]... in place.
  static CANTER_INLINE void rader(const Convolution<T>& convolution, Point* x, int64_t step, Point* spare) {
    const int64_t length = convolution.plan.points;
    const uint32_t* powers = convolution.powers.data();
    for (int64_t k = 0; k < length; ++k) spare[k] = x[powers[k] * step];
    x[0] = x[0] + convolve(convolution.plan, convolution.filters[0].data(), spare, x[0]);
    for (int64_t k = 0; k < length; ++k) x[powers[k] * step] = spare[k];
  }

  static CANTER_INLINE void bluestein(const Convolution<T>& convolution, Point* x, int64_t step, Point* spare) {
    const int64_t length = convolution.plan.points;
    const int64_t prime = std::ssize(convolution.chirps[0]);
    for (int parity = 0; parity < 2; ++parity) {
      const std::complex<T>* chirp = convolution.chirps[parity].data();
      Point* half = spare + parity * length;
      for (int64_t k = 0; k < prime; ++k) half[k] = x[k * step] * chirp[k];
      for (int64_t k = prime; k < length; ++k) half[k] = Point{};
      convolve(convolution.plan, convolution.filters[parity].data(), half, Point{});
    }
    const std::complex<T>* chirp = convolution.chirps[0].data();
    const std::complex<T>* odd_unchirp = convolution.chirps[2].data();
    const Point* even = spare;
    const Point* odd = spare + length;
    x[0] = even[0] + odd[0];
    for (int64_t k = 1; k < prime; ++k) x[k * step] = even[length - k] * chirp[k] + odd[length - k] * odd_unchirp[k];
  }

  static CANTER_INLINE void prime_stage(const Stage& stage, Flow flow, Point* begin, Point* end, Point* spare) {
    const int radix = stage.radix;
    const int64_t step = stage.span / radix;
    for (Point* block = begin; block != end; block += stage.span) {
      for (int64_t j = 0; j < step; ++j) {
        Point* x = block + j;
        const std::complex<T>* twiddles = stage.twiddles.data() + j * (radix - 1);
        if (j != 0 && flow == Flow::Transposed) {
          for (int q = 1; q < radix; ++q) x[q * step] = x[q * step] * twiddles[q - 1];
        }
        if (!stage.convolution) {
          any_odd_points(x, step, radix, stage.roots.data());
        } else if (!stage.convolution->powers.empty()) {
          rader(*stage.convolution, x, step, spare);
        } else {
          bluestein(*stage.convolution, x, step, spare);
        }
        if (j != 0 && flow == Flow::Direct) {
          for (int q = 1; q < radix; ++q) x[q * step] = x[q * step] * twiddles[q - 1];
        }
      }
    }
  }

  const LanePlan<T>& plan_;
  const Lines<T>& lines_;
  const uint32_t* places_;
  Point* x_;
  int used_ = 0;
};

template <typename T>
struct Variant {
  int bytes;
  void (*run)(const LanePlan<T>& plan, const Lines<T>& lines, void* scratch, int64_t begin, int64_t end);
};

template <typename T>
void stage_baseline(const typename LanePlan<T>::Stage& stage, Flow flow, void* points, int64_t count, void* spare) {
  Kernel<T, 16, stage_baseline<T>>::run_stage(stage, flow, points, count, spare);
}

template <typename T>
void run_baseline(const LanePlan<T>& plan, const Lines<T>& lines, void* scratch, int64_t begin, int64_t end) {
  Kernel<T, 16, stage_baseline<T>>(plan, lines, scratch).run(begin, end);
}

#ifdef __x86_64__
template <typename T>
__attribute__((target("avx2"))) void stage_avx2(const typename LanePlan<T>::Stage& stage, Flow flow, void* points,
                                                int64_t count, void* spare) {
  Kernel<T, 32, stage_avx2<T>>::run_stage(stage, flow, points, count, spare);
}

template <typename T>
__attribute__((target("avx2"))) void run_avx2(const LanePlan<T>& plan, const Lines<T>& lines, void* scratch,
                                              int64_t begin, int64_t end) {
  Kernel<T, 32, stage_avx2<T>>(plan, lines, scratch).run(begin, end);
}

template <typename T>
__attribute__((target("avx512f,avx512dq"))) void stage_avx512(const typename LanePlan<T>::Stage& stage, Flow flow,
                                                              void* points, int64_t count, void* spare) {
  Kernel<T, 64, stage_avx512<T>>::run_stage(stage, flow, points, count, spare);
}

template <typename T>
__attribute__((target("avx512f,avx512dq"))) void run_avx512(const LanePlan<T>& plan, const Lines<T>& lines,
                                                            void* scratch, int64_t begin, int64_t end) {
  Kernel<T, 64, stage_avx512<T>>(plan, lines, scratch).run(begin, end);
}
#endif

// The widest vectors that the CPU has and the lines can fill. Every width gives the same bits.
template <typename T>
Variant<T> choose_variant([[maybe_unused]] int64_t lines) {
#ifdef __x86_64__
  if (lines * sizeof(T) >= 64 && __builtin_cpu_supports("avx512dq")) return {64, run_avx512<T>};
  if (lines * sizeof(T) >= 32 && __builtin_cpu_supports("avx2")) return {32, run_avx2<T>};
#endif
  return {16, run_baseline<T>};
}

}  // namespace

template <typename T>
void transform_lines(const LanePlan<T>& plan, const Lines<T>& lines) {
  const Variant<T> variant = choose_variant<T>(lines.count);
  const int64_t lanes = variant.bytes / sizeof(T);
  const int64_t tasks = lines.groups * ((lines.count + lanes - 1) / lanes);
  parallel_for(tasks, 1 + kPointsPerThread / (plan.points * lanes), [&](int64_t begin, int64_t end) {
    variant.run(plan, lines, thread_scratch((plan.points + 1 + plan.spare_points) * 2 * variant.bytes), begin, end);
  });
}

template void transform_lines(const LanePlan<float>&, const Lines<float>&);
template void transform_lines(const LanePlan<double>&, const Lines<double>&);

}  // namespace canter::fft
