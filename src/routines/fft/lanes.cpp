// The vector kernel. It is all inlined into one function for each instruction set, so it takes vectors by reference.
#include "routines/fft/lanes.h"

#include <algorithm>
#include <utility>

#include "runtime/memory.h"
#include "runtime/thread_pool.h"

#define CANTER_INLINE inline __attribute__((always_inline))
#define CANTER_UNROLL _Pragma("GCC unroll 16")

namespace canter::fft {
namespace {

constexpr int64_t kBytesInCache = 16 << 10;
constexpr int64_t kPointsPerThread = 1 << 12;

template <typename T, int kBytes>
class Kernel {
 public:
  static constexpr int kLanes = kBytes / sizeof(T);

  CANTER_INLINE Kernel(const LanePlan<T>& plan, const Lines<T>& lines, void* scratch)
      : plan_(plan), lines_(lines), x_(static_cast<Point*>(scratch)) {}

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

  struct Square {
    Vector rows[kLanes];

    CANTER_INLINE void transpose() {
      CANTER_UNROLL for (int round = 1; round < kLanes; round *= 2) {
        Square next;
        CANTER_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
          const Point pair = zip({rows[i], rows[i + kLanes / 2]}, kEachLane);
          next.rows[2 * i] = pair.re;
          next.rows[2 * i + 1] = pair.im;
        }
        *this = next;
      }
    }
  };

  CANTER_INLINE bool is_inverse() const { return plan_.kind == Kind::Inverse || plan_.kind == Kind::RealInverse; }
  CANTER_INLINE bool is_halved() const { return plan_.points != plan_.length; }

  // Scalar i of each lane's contiguous line goes to vector i * spacing. Unused lanes repeat the last line.
  CANTER_INLINE void load_rows(const T* from, int64_t scalars, int64_t spacing) {
    auto* to = reinterpret_cast<Vector*>(x_);
    const int64_t stride = lines_.from_strides.line;
    int64_t i = 0;
    for (; i + kLanes <= scalars; i += kLanes) {
      Square square;
      CANTER_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        square.rows[lane] = *reinterpret_cast<const Vector*>(from + std::min(lane, used_ - 1) * stride + i);
      }
      square.transpose();
      CANTER_UNROLL for (int j = 0; j < kLanes; ++j) to[(i + j) * spacing] = square.rows[j];
    }
    for (; i < scalars; ++i) {
      T* lanes = reinterpret_cast<T*>(to + i * spacing);
      for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = from[std::min(lane, used_ - 1) * stride + i];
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

  // An inverse transform is a forward one read backwards.
  CANTER_INLINE const Point& result(int64_t k) const {
    return x_[plan_.places[is_inverse() && k != 0 ? plan_.points - k : k]];
  }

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
    int64_t k = 0;
    for (; k + kLanes / kParts <= count; k += kLanes / kParts) {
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
    for (; k < count; ++k) {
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
  template <int kRoom>
  static CANTER_INLINE void odd_points(Point* p, int radix, const std::complex<T>* roots) {
    Point sums[kRoom / 2 + 1];
    Point differences[kRoom / 2 + 1];
    const Point first = p[0];
    for (int j = 1; 2 * j < radix; ++j) {
      sums[j] = p[j] + p[radix - j];
      differences[j] = (p[radix - j] - p[j]).times_minus_i();
      p[0] = p[0] + sums[j];
    }
    for (int k = 1; 2 * k < radix; ++k) {
      Point cosines = first + sums[1] * roots[k].real();
      Point sines = differences[1] * roots[k].imag();
      for (int j = 2, turn = k; 2 * j < radix; ++j) {
        turn += turn + k < radix ? k : k - radix;
        cosines = cosines + sums[j] * roots[turn].real();
        sines = sines + differences[j] * roots[turn].imag();
      }
      p[k] = cosines + sines;
      p[radix - k] = cosines - sines;
    }
  }

  // kLargestRadix stands for any odd radix.
  template <int kRadix>
  static CANTER_INLINE void run_stage(const typename LanePlan<T>::Stage& stage, Point* begin, Point* end) {
    const int radix = kRadix == kLargestRadix ? stage.radix : kRadix;
    const int64_t step = stage.span / radix;
    const std::complex<T>* twiddles = stage.twiddles.data();
    const std::complex<T>* roots = stage.roots.data();
    for (Point* block = begin; block != end; block += step * radix) {
      for (int64_t j = 0; j < step; ++j) {
        Point p[kRadix];
        for (int q = 0; q < radix; ++q) p[q] = block[j + q * step];
        if constexpr (kRadix == 2) {
          const Point sum = p[0] + p[1];
          p[1] = p[0] - p[1];
          p[0] = sum;
        } else if constexpr (kRadix == 4) {
          four_points(p[0], p[1], p[2], p[3]);
        } else if constexpr (kRadix == 8) {
          eight_points(p);
        } else {
          odd_points<kRadix>(p, radix, roots);
        }
        if (kRadix != 2 && kRadix != 8 && j != 0) {  // Those two come only last.
          for (int q = 1; q < radix; ++q) p[q] = p[q] * twiddles[j * (radix - 1) + q - 1];
        }
        for (int q = 0; q < radix; ++q) block[j + q * step] = p[q];
      }
    }
  }

  // Depth first: a block that fits the cache takes all its remaining stages before the next is touched.
  CANTER_INLINE void transform() {
    int64_t leaf = plan_.points;
    for (const auto& stage : plan_.stages) {
      leaf = stage.span;
      if (leaf * sizeof(Point) <= kBytesInCache) break;
    }
    for (int64_t start = 0; start < plan_.points; start += leaf) {
      for (const auto& stage : plan_.stages) {
        if (stage.span > leaf && start % stage.span != 0) continue;
        Point* begin = x_ + start;
        Point* end = begin + std::max(leaf, stage.span);
        switch (stage.radix) {
          case 2: run_stage<2>(stage, begin, end); break;
          case 3: run_stage<3>(stage, begin, end); break;
          case 4: run_stage<4>(stage, begin, end); break;
          case 5: run_stage<5>(stage, begin, end); break;
          case 8: run_stage<8>(stage, begin, end); break;
          default: run_stage<kLargestRadix>(stage, begin, end);
        }
      }
    }
  }

  const LanePlan<T>& plan_;
  const Lines<T>& lines_;
  Point* x_;
  int used_ = 0;
};

template <typename T>
struct Variant {
  int bytes;
  void (*run)(const LanePlan<T>& plan, const Lines<T>& lines, void* scratch, int64_t begin, int64_t end);
};

template <typename T>
void run_baseline(const LanePlan<T>& plan, const Lines<T>& lines, void* scratch, int64_t begin, int64_t end) {
  Kernel<T, 16>(plan, lines, scratch).run(begin, end);
}

#ifdef __x86_64__
template <typename T>
__attribute__((target("avx2"))) void run_avx2(const LanePlan<T>& plan, const Lines<T>& lines, void* scratch,
                                              int64_t begin, int64_t end) {
  Kernel<T, 32>(plan, lines, scratch).run(begin, end);
}

template <typename T>
__attribute__((target("avx512f,avx512dq"))) void run_avx512(const LanePlan<T>& plan, const Lines<T>& lines,
                                                            void* scratch, int64_t begin, int64_t end) {
  Kernel<T, 64>(plan, lines, scratch).run(begin, end);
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
    variant.run(plan, lines, thread_scratch((plan.points + 1) * 2 * variant.bytes), begin, end);
  });
}

template void transform_lines(const LanePlan<float>&, const Lines<float>&);
template void transform_lines(const LanePlan<double>&, const Lines<double>&);

}  // namespace canter::fft
