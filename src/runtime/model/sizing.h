// Works out, for one call, the sizes of a function that was compiled for ranges of them.
#pragma once

#include <span>

#include "canter/canter.h"
#include "runtime/model/bundle.h"

namespace canter::bundle {

// Where a dense tensor's elements lie in its padded form: as an array of `sizes` in one of `extents`.
struct Padding {
  bool is_empty() const { return sizes == extents; }
  size_t dense_bytes() const { return static_cast<size_t>(product(sizes) * bits + 7) / 8; }
  void spread(const void* dense, void* padded) const;
  void trim(const void* padded, void* dense) const;

  Ints sizes, extents;
  int bits = 0;  // Of an element.
};

// An entry's formulas, parsed. `values` always has one number for each of its symbols.
class Sizing {
 public:
  // Throws if they are malformed. The entry must outlive this.
  explicit Sizing(const Entry& entry);

  // The values that the arguments' shapes imply. The shapes may yet disagree with them.
  Ints solve(std::span<const canter_tensor> arguments) const;
  // Throws, giving the range, unless each value is in that which the function was compiled for.
  void check_ranges(std::span<const int64_t> values) const;
  // Whether this entry is the bucket for them.
  bool serves(std::span<const int64_t> values) const;
  // Throws if they break a rule of the program's.
  void check_requirements(std::span<const int64_t> values) const;

  std::vector<int32_t> table(std::span<const int64_t> values) const;
  // Ports are numbered through the parameters and then the results.
  Ints shape(size_t port, std::span<const int64_t> values) const;
  std::optional<Padding> padding(size_t port, std::span<const int64_t> values) const;  // Nothing for a fixed port.

  // "batch = 2, length = 17".
  std::string describe(std::span<const int64_t> values) const;

 private:
  struct Formulas {
    const Port* port;
    Sizes shape, factors;
  };

  Sizes parse(const std::vector<std::string>& texts) const;

  const Entry& entry_;
  const Lengths& lengths_;
  std::vector<Formulas> ports_;
  Sizes table_, requirements_;
};

}  // namespace canter::bundle
