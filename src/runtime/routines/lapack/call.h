// One of JAX's lapack_*_ffi calls, as LAPACK sees it: a batch of column-major matrices.
#pragma once

#include <algorithm>
#include <complex>
#include <map>
#include <string>
#include <vector>

#include "runtime/device/routine.h"

namespace canter::lapack {

// What a step says about the call.
struct Call {
  // Operand `matrix` is the one that gives the batch.
  Call(const RoutineStep& step, const std::string& function, size_t matrix);

  std::string name;
  void* function;
  std::vector<Ints> shapes;   // Of the operands and then the results, as the program declares them.
  std::vector<size_t> bytes;  // Of each, for one member of the batch.
  std::map<std::string, int, std::less<>> attributes;
  int64_t batch = 0;
};

// One member of the batch. A result that the call aliases to an operand starts as that operand.
class Member {
 public:
  Member(const Call& call, void* const* buffers, int64_t index) : call_(call), buffers_(buffers), index_(index) {}

  int rows(size_t buffer) const { return size(buffer, 2); }
  int columns(size_t buffer) const { return size(buffer, 1); }
  int attribute(std::string_view name) const;
  char letter(std::string_view name) const { return static_cast<char>(attribute(name)); }

  // Throws unless the buffer holds `rows` times `columns` elements.
  template <typename T>
  T* get(size_t buffer, int64_t rows = 1, int64_t columns = 1) const {
    return static_cast<T*>(address(buffer, rows * columns * sizeof(T)));
  }

  // Calls the Fortran function. What is not a pointer goes by reference.
  template <typename... Arguments>
  void operator()(Arguments... arguments) const {
    const auto pointer = []<typename T>(T& argument) -> const void* {
      if constexpr (std::is_pointer_v<T>) {
        return argument;
      } else {
        return &argument;
      }
    };
    // The lengths of up to four strings come last.
    using Function = void (*)(decltype(pointer(arguments))..., size_t, size_t, size_t, size_t);
    reinterpret_cast<Function>(call_.function)(pointer(arguments)..., 1, 1, 1, 1);
  }

 private:
  int size(size_t buffer, size_t from_end) const;
  void* address(size_t buffer, size_t bytes) const;

  const Call& call_;
  void* const* buffers_;
  int64_t index_;
};

template <typename T>
using Real = decltype(std::abs(T()));
template <typename T>
constexpr bool kIsComplex = !std::is_same_v<T, Real<T>>;

// LAPACK wants even an empty matrix's columns at least one element apart.
inline int stride(int rows) { return std::max(rows, 1); }

// A size that a query left in a float, which may have rounded it down.
int workspace_size(double reported);

// Calls `call(work, size)` twice: to ask for the size, and to do the work.
template <typename T>
void with_workspace(const auto& call) {
  T wanted{};
  call(&wanted, -1);
  std::vector<T> work(workspace_size(std::real(wanted)));
  call(work.data(), static_cast<int>(work.size()));
}

}  // namespace canter::lapack
