// The LAPACK calls that finish in a fixed number of steps. Buffers are numbered through the operands and the results.
#pragma once

#include "runtime/routines/lapack/call.h"

namespace canter::lapack {

template <typename T>
void potrf(const Member& m) {
  const int n = m.rows(0);
  m(m.letter("uplo"), n, m.get<T>(1, n, n), stride(n), m.get<int>(2));
}

template <typename T>
void getrf(const Member& m) {
  const int rows = m.rows(0);
  const int columns = m.columns(0);
  m(rows, columns, m.get<T>(1, rows, columns), stride(rows), m.get<int>(2, std::min(rows, columns)), m.get<int>(3));
}

template <typename T>
void geqrf(const Member& m) {
  const int rows = m.rows(0);
  const int columns = m.columns(0);
  with_workspace<T>([&](T* work, int size) {
    m(rows, columns, m.get<T>(1, rows, columns), stride(rows), m.get<T>(2, std::min(rows, columns)), work, size, 0);
  });
}

template <typename T>
void geqp3(const Member& m) {
  const int rows = m.rows(0);
  const int columns = m.columns(0);
  std::vector<Real<T>> norms(size_t{2} * columns);
  with_workspace<T>([&](T* work, int size) {
    const auto call = [&](auto... rest) {
      m(rows, columns, m.get<T>(2, rows, columns), stride(rows), m.get<int>(3, columns),
        m.get<T>(4, std::min(rows, columns)), work, size, rest..., 0);
    };
    kIsComplex<T> ? call(norms.data()) : call();
  });
}

template <typename T>
void orgqr(const Member& m) {
  const int rows = m.rows(0);
  const int columns = m.columns(0);
  const int count = m.columns(1);
  with_workspace<T>([&](T* work, int size) {
    m(rows, columns, count, m.get<T>(2, rows, columns), stride(rows), m.get<T>(1, count), work, size, 0);
  });
}

template <typename T>
void ormqr(const Member& m) {
  const int rows = m.rows(2);
  const int columns = m.columns(2);
  const int count = m.columns(1);
  const bool left = m.attribute("left") != 0;
  const int order = left ? rows : columns;
  const char transpose = m.attribute("transpose") == 0 ? 'N' : kIsComplex<T> ? 'C' : 'T';
  // LAPACK changes the reflectors, and puts them back.
  const T* given = m.get<T>(0, order, m.columns(0));
  std::vector<T> reflectors(given, given + int64_t{order} * m.columns(0));
  with_workspace<T>([&](T* work, int size) {
    m(left ? 'L' : 'R', transpose, rows, columns, count, reflectors.data(), stride(order), m.get<T>(1, count),
      m.get<T>(3, rows, columns), stride(rows), work, size, 0);
  });
}

template <typename T>
void trsm(const Member& m) {
  const int rows = m.rows(1);
  const int columns = m.columns(1);
  const int order = m.letter("side") == 'L' ? rows : columns;
  m(m.letter("side"), m.letter("uplo"), m.letter("trans_x"), m.letter("diag"), rows, columns, T(1),
    m.get<T>(0, order, order), stride(order), m.get<T>(2, rows, columns), stride(rows));
}

template <typename T>
void gehrd(const Member& m) {
  const int n = m.rows(0);
  with_workspace<T>([&](T* work, int size) {
    m(n, m.attribute("low"), m.attribute("high"), m.get<T>(1, n, n), stride(n), m.get<T>(2, std::max(n - 1, 0)), work,
      size, m.get<int>(3));
  });
}

template <typename T>
void sytrd(const Member& m) {
  const int n = m.rows(0);
  const int fewer = std::max(n - 1, 0);
  with_workspace<T>([&](T* work, int size) {
    m(m.letter("uplo"), n, m.get<T>(1, n, n), stride(n), m.get<Real<T>>(2, n), m.get<Real<T>>(3, fewer),
      m.get<T>(4, fewer), work, size, m.get<int>(5));
  });
}

template <typename T>
void gtsv(const Member& m) {
  const int n = m.rows(3);
  const int count = m.columns(3);
  m(n, count, m.get<T>(4, n) + 1, m.get<T>(5, n), m.get<T>(6, n), m.get<T>(7, n, count), stride(n), m.get<int>(8));
}

}  // namespace canter::lapack
