// The LAPACK calls that iterate. Buffers are numbered through the operands and the results.
#pragma once

#include <cmath>

#include "runtime/routines/lapack/call.h"

namespace canter::lapack {

// Given a NaN, these may end the process or never finish. A failure in `info` makes JAX return NaNs.
template <typename T>
bool is_finite_or_fail(const Member& m, int* info) {
  const T* matrix = m.get<T>(0, m.rows(0), m.columns(0));
  const bool finite = std::all_of(matrix, matrix + int64_t{m.rows(0)} * m.columns(0),
                                  [](T x) { return std::isfinite(std::real(x)) && std::isfinite(std::imag(x)); });
  *info = finite ? 0 : 1;
  return finite;
}

template <typename T>
void syevd(const Member& m) {
  const int n = m.rows(0);
  int* info = m.get<int>(3);
  if (!is_finite_or_fail<T>(m, info)) return;
  const double order = n;
  std::vector<int> integers(workspace_size(3 + 5 * order));
  std::vector<Real<T>> reals(kIsComplex<T> ? workspace_size(1 + 5 * order + 2 * order * order) : 0);
  with_workspace<T>([&](T* work, int size) {
    const auto call = [&](auto... rest) {
      m(m.letter("mode"), m.letter("uplo"), n, m.get<T>(1, n, n), stride(n), m.get<Real<T>>(2, n), work, size, rest...,
        integers.data(), static_cast<int>(integers.size()), info);
    };
    kIsComplex<T> ? call(reals.data(), static_cast<int>(reals.size())) : call();
  });
}

template <typename T, bool kDivides>
void svd(const Member& m) {
  const int rows = m.rows(0);
  const int columns = m.columns(0);
  const int least = std::min(rows, columns);
  int* info = m.get<int>(5);
  if (!is_finite_or_fail<T>(m, info)) return;
  const char mode = m.letter("mode");
  const int u_columns = mode == 'N' ? m.columns(3) : mode == 'A' ? rows : least;
  const int v_rows = mode == 'N' ? m.rows(4) : mode == 'A' ? columns : least;
  const double per_value = kDivides && mode != 'N' ? 5.0 * least + 2.0 * std::max(rows, columns) + 5 : 7;
  std::vector<Real<T>> reals(kIsComplex<T> ? workspace_size(per_value * least) : 0);
  std::vector<int> integers(size_t{8} * least);
  with_workspace<T>([&](T* work, int size) {
    const auto call = [&](auto... rest) {
      const auto with_modes = [&](auto... modes) {
        m(modes..., rows, columns, m.get<T>(1, rows, columns), stride(rows), m.get<Real<T>>(2, least),
          m.get<T>(3, rows, u_columns), stride(rows), m.get<T>(4, v_rows, columns), stride(v_rows), work, size, rest...,
          info);
      };
      kDivides ? with_modes(mode) : with_modes(mode, mode);
    };
    if constexpr (kDivides) {
      kIsComplex<T> ? call(reals.data(), integers.data()) : call(integers.data());
    } else {
      kIsComplex<T> ? call(reals.data()) : call();
    }
  });
}

// LAPACK stores a conjugate pair of vectors as their real part and then their imaginary part.
template <typename T>
void unpack_vectors(const std::vector<T>& packed, const T* imaginary_values, int64_t n, std::complex<T>* vectors) {
  for (int64_t j = 0; j < n && !packed.empty(); ++j) {
    const bool is_pair = imaginary_values[j] != 0 && j + 1 < n;
    for (int64_t i = j * n; i < (j + 1) * n; ++i) {
      vectors[i] = {packed[i], is_pair ? packed[i + n] : 0};
      if (is_pair) vectors[i + n] = std::conj(vectors[i]);
    }
    j += is_pair ? 1 : 0;
  }
}

template <typename T>
void geev(const Member& m) {
  const int n = m.rows(0);
  const size_t count = size_t{1} * n * n;
  int* info = m.get<int>(kIsComplex<T> ? 4 : 5);
  if (!is_finite_or_fail<T>(m, info)) return;
  std::vector<T> matrix(m.get<T>(0, n, n), m.get<T>(0, n, n) + count);
  const char left = m.letter("compute_left");
  const char right = m.letter("compute_right");
  if constexpr (kIsComplex<T>) {
    std::vector<Real<T>> reals(size_t{2} * n);
    with_workspace<T>([&](T* work, int size) {
      m(left, right, n, matrix.data(), stride(n), m.get<T>(1, n), m.get<T>(2, n, n), stride(n), m.get<T>(3, n, n),
        stride(n), work, size, reals.data(), info);
    });
  } else {
    std::vector<T> lefts(left == 'V' ? count : 0);
    std::vector<T> rights(right == 'V' ? count : 0);
    with_workspace<T>([&](T* work, int size) {
      m(left, right, n, matrix.data(), stride(n), m.get<T>(1, n), m.get<T>(2, n), lefts.data(), stride(n),
        rights.data(), stride(n), work, size, info);
    });
    unpack_vectors(lefts, m.get<T>(2, n), n, m.get<std::complex<T>>(3, n, n));
    unpack_vectors(rights, m.get<T>(2, n), n, m.get<std::complex<T>>(4, n, n));
  }
}

// JAX never asks for the eigenvalues to be sorted.
template <typename T>
void gees(const Member& m) {
  const int n = m.rows(0);
  const size_t last = kIsComplex<T> ? 5 : 6;
  int* info = m.get<int>(last);
  if (!is_finite_or_fail<T>(m, info)) return;
  void* const unused = nullptr;
  std::vector<Real<T>> reals(n);
  with_workspace<T>([&](T* work, int size) {
    const auto call = [&](auto... rest) {
      m(m.letter("mode"), 'N', unused, n, m.get<T>(1, n, n), stride(n), m.get<int>(last - 1), m.get<T>(3, n), rest...,
        unused, info);
    };
    T* vectors = m.get<T>(2, n, n);
    kIsComplex<T> ? call(vectors, stride(n), work, size, reals.data())
                  : call(m.get<T>(4, n), vectors, stride(n), work, size);
  });
}

}  // namespace canter::lapack
