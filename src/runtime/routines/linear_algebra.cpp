// Dense factorisations and solves, for programs that come without LAPACK. Their inner loops run along rows.
#include <algorithm>
#include <cmath>
#include <complex>

#include "runtime/routines/routines.h"
#include "support/thread_pool.h"

namespace canter {
namespace {

constexpr int64_t kOperationsPerThread = 1 << 15;
constexpr int64_t kPanel = 32;

int64_t grain_for(int64_t operations) { return 1 + kOperationsPerThread / std::max<int64_t>(operations, 1); }

template <typename T>
using Real = decltype(std::real(T()));

template <typename T>
T conjugate(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return x;
  } else {
    return std::conj(x);
  }
}

template <typename T>
struct Matrix {
  T* data;
  int64_t rows;
  int64_t columns;

  T* operator[](int64_t row) const { return data + row * columns; }
  int64_t size() const { return rows * columns; }
};

template <typename T>
void subtract_multiple(T* __restrict to, T factor, const T* __restrict from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] -= factor * from[i];
}

// Sums in several chains, which lets the compiler use vectors.
template <typename T>
T dot(const T* a, const T* b, int64_t count) {
  constexpr int kChains = 16;
  T sums[kChains] = {};
  int64_t i = 0;
  for (; i + kChains <= count; i += kChains) {
    for (int chain = 0; chain < kChains; ++chain) sums[chain] += a[i + chain] * b[i + chain];
  }
  T total = 0;
  for (; i < count; ++i) total += a[i] * b[i];
  for (const T sum : sums) total += sum;
  return total;
}

// Works on U = L^T a panel of rows at a time, so that the update of the rest is shared out and stays in cache.
template <typename T>
void cholesky(Matrix<T> a, Matrix<T> u) {
  const int64_t order = a.rows;
  for (int64_t i = 0; i < order; ++i) {
    for (int64_t j = 0; j < order; ++j) u[i][j] = j < i ? T() : a[j][i];
  }
  const auto update = [&](int64_t row, int64_t first, int64_t end) {
    for (int64_t k = first; k < end; ++k)
      subtract_multiple(u[row] + row, conjugate(u[k][row]), u[k] + row, order - row);
  };
  for (int64_t first = 0; first < order; first += kPanel) {
    const int64_t end = std::min(first + kPanel, order);
    for (int64_t row = first; row < end; ++row) {
      update(row, first, row);
      const Real<T> pivot = std::sqrt(std::real(u[row][row]));
      if (!(pivot > 0)) {
        std::fill_n(reinterpret_cast<Real<T>*>(u.data), u.size() * sizeof(T) / sizeof(Real<T>), NAN);
        return;
      }
      for (int64_t j = row + 1; j < order; ++j) u[row][j] /= pivot;
      u[row][row] = pivot;
    }
    parallel_for(order - end, grain_for(kPanel * (order - end)), [&](int64_t begin, int64_t limit) {
      for (int64_t row = end + begin; row < end + limit; ++row) update(row, first, end);
    });
  }
  for (int64_t i = 0; i < order; ++i) {
    for (int64_t j = 0; j < i; ++j) std::swap(u[i][j], u[j][i]);
  }
}

template <typename T>
void lower_solve(Matrix<T> l, Matrix<T> b, Matrix<T> x) {
  if (b.columns == 1) {
    for (int64_t i = 0; i < l.rows; ++i) x.data[i] = (b.data[i] - dot(l[i], x.data, i)) / l[i][i];
    return;
  }
  constexpr int64_t kStrip = 128;
  parallel_for((b.columns + kStrip - 1) / kStrip, grain_for(l.size() * kStrip), [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kStrip; first < end * kStrip; first += kStrip) {
      const int64_t width = std::min(kStrip, b.columns - first);
      for (int64_t i = 0; i < l.rows; ++i) {
        std::copy_n(b[i] + first, width, x[i] + first);
        for (int64_t k = 0; k < i; ++k) subtract_multiple(x[i] + first, l[i][k], x[k] + first, width);
        for (int64_t j = first; j < first + width; ++j) x[i][j] /= l[i][i];
      }
    }
  });
}

// Applies I - scale v v^H to the columns of `x` from `first` on. v is 1 at row `k`, and column k of `vectors` below it.
template <typename T>
void reflect(Matrix<T> vectors, int64_t k, T scale, Matrix<T> x, int64_t first) {
  const auto v = [&](int64_t row) { return row == k ? T(1) : vectors[row][k]; };
  parallel_for(x.columns - first, kPanel + grain_for(x.rows - k), [&](int64_t begin, int64_t end) {
    std::vector<T> projections(end - begin);
    for (int64_t i = k; i < x.rows; ++i) {
      subtract_multiple(projections.data(), -conjugate(v(i)), x[i] + first + begin, end - begin);
    }
    for (int64_t i = k; i < x.rows; ++i)
      subtract_multiple(x[i] + first + begin, scale * v(i), projections.data(), end - begin);
  });
}

template <typename T>
void qr(Matrix<T> a, Matrix<T> r, T* scales) {
  std::copy_n(a.data, a.size(), r.data);
  for (int64_t k = 0; k < std::min(a.rows, a.columns); ++k) {
    Real<T> below = 0;
    for (int64_t i = k + 1; i < a.rows; ++i) below = std::hypot(below, std::abs(r[i][k]));
    const T head = r[k][k];
    scales[k] = 0;
    if (below == 0 && std::imag(head) == 0) continue;
    const Real<T> diagonal = -std::copysign(std::hypot(std::abs(head), below), std::real(head));
    scales[k] = (diagonal - head) / diagonal;
    for (int64_t i = k + 1; i < a.rows; ++i) r[i][k] /= head - diagonal;
    r[k][k] = diagonal;
    reflect(r, k, conjugate(scales[k]), r, k + 1);
  }
}

template <typename T>
void reflector_product(Matrix<T> vectors, Matrix<T> scales, Matrix<T> q) {
  for (int64_t i = 0; i < q.rows; ++i) {
    for (int64_t j = 0; j < q.columns; ++j) q[i][j] = T(i == j ? 1 : 0);
  }
  for (int64_t k = scales.size(); k-- > 0;) reflect(vectors, k, scales.data[k], q, k);
}

// Calls `work(matrix)` for each member of the batch, where matrix(i) is its part of buffer i.
template <typename T, typename Work>
Routine batched_as(const RoutineStep& step, Work work) {
  std::vector<Matrix<T>> shapes;
  const size_t complex_dimensions = std::is_floating_point_v<T> ? 0 : 1;
  const size_t batch_rank = step.specs[0].shape.size() - complex_dimensions - 2;
  for (const TensorSpec& spec : step.specs) {
    const bool is_vector = spec.shape.size() - complex_dimensions == batch_rank + 1;
    shapes.push_back({nullptr, spec.shape[batch_rank], is_vector ? 1 : spec.shape[batch_rank + 1]});
  }
  const int64_t batch = product({step.specs[0].shape.begin(), step.specs[0].shape.begin() + batch_rank});
  return [=](void* const* buffers) {
    parallel_for(batch, grain_for(shapes[0].size() * shapes.back().columns), [&](int64_t begin, int64_t end) {
      for (int64_t member = begin; member < end; ++member) {
        work([&](size_t i) {
          return Matrix<T>{static_cast<T*>(buffers[i]) + member * shapes[i].size(), shapes[i].rows, shapes[i].columns};
        });
      }
    });
  };
}

template <typename Work>
Routine batched(const RoutineStep& step, Work work) {
  const bool single = step.specs[0].dtype == DType::F32;
  if (step.config == "real") return single ? batched_as<float>(step, work) : batched_as<double>(step, work);
  return single ? batched_as<std::complex<float>>(step, work) : batched_as<std::complex<double>>(step, work);
}

}  // namespace

Routine prepare_cholesky(const RoutineStep& step) {
  return batched(step, [](const auto& matrix) { cholesky(matrix(0), matrix(1)); });
}

Routine prepare_lower_solve(const RoutineStep& step) {
  return batched(step, [](const auto& matrix) { lower_solve(matrix(0), matrix(1), matrix(2)); });
}

Routine prepare_qr(const RoutineStep& step) {
  return batched(step, [](const auto& matrix) { qr(matrix(0), matrix(1), matrix(2).data); });
}

Routine prepare_reflector_product(const RoutineStep& step) {
  return batched(step, [](const auto& matrix) { reflector_product(matrix(0), matrix(1), matrix(2)); });
}

}  // namespace canter
