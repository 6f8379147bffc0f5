// A kernel: what to compute at each point of a loop nest. Targets decide how.
#pragma once

#include <compare>
#include <memory>
#include <string>

#include "compiler/kernel/demand.h"
#include "compiler/kernel/expr.h"
#include "compiler/kernel/traverse.h"

namespace canter::kernel {

// Where `guard` holds, element `index` of `buffer` becomes `value`.
struct Store {
  int buffer = 0;
  Expr index;
  Expr value;
  Expr guard;
};
using Stores = std::vector<Store>;

Exprs roots_of(const Stores& stores);
Stores substitute(const Stores& stores, Substitution& substitution);

struct Axis {
  enum class Order : uint8_t {
    Parallel,  // Its points share no element that is written.
    Distinct,  // The same within one step of the serial axes, which come before it.
    Serial,    // Its points run in order.
  };
  Expr var;
  Order order = Order::Parallel;
};

// All stores of a point see memory as it was before any of them. Fusion counts on each expression being computed
// outside of the inner axes that it does not use.
struct Kernel {
  std::shared_ptr<Pool> pool = std::make_shared<Pool>();
  int buffer_count = 0;
  std::vector<Axis> axes;
  Stores stores;
  Expr tile;  // If the kernel is one of a tiled chain, the variable for the tile's number. It is not among the axes.
  bool in_place = false;  // It reads what it writes, so no point may run twice.
  Demand demand;

  int64_t points() const;
  bool is_parallel() const;  // In all its axes.
};

// Throws if the kernel is malformed.
void verify(const Kernel& kernel);

// A copy in `pool`, with buffer i renamed to buffers[i] if these are given.
Kernel import_kernel(const Kernel& kernel, std::shared_ptr<Pool> pool, const std::vector<int>& buffers = {});

// Whether every load of buffer `read` is of the element that the same point stores to `written`.
bool reads_only_what_it_writes(const Kernel& kernel, int read, int written);

// Roughly how many operations a node costs for each element.
int cost_of(Expr node);

// About how many instructions `roots` come to.
int code_size(const Exprs& roots);

struct Work {
  double operations = 0;  // By cost_of().
  double flops = 0;
  double bytes = 0;  // Each element that is touched, once.

  // Arithmetic and traffic together, in operations.
  double total() const { return operations + bytes / 2; }
};
Work work_of(const Kernel& kernel);

// Axes this short are unrolled, as long as all such axes of a kernel with reductions make at most this many copies.
constexpr int64_t kUnrolledPoints = 8;
// The places of those axes, from the innermost.
std::vector<size_t> short_axes(const std::vector<Axis>& axes);

// Splits axes that are divided, then joins those that always move together, so that indices are as simple as can be.
void normalize_axes(Kernel& kernel);
// Cuts a variable into two, the second of extent `inner`, unless it must stay whole.
bool split_var(Kernel& kernel, Expr var, int64_t inner);

struct Fingerprint {
  uint64_t low = 0;
  uint64_t high = 0;
  auto operator<=>(const Fingerprint&) const = default;
};
Fingerprint fingerprint(std::span<const int64_t> words);
Fingerprint fingerprint(const Kernel& kernel);

std::string to_string(const Stores& stores, ExprPrinter& printer, const std::string& indent);
std::string to_string(const Kernel& kernel);

}  // namespace canter::kernel
