// Run-time lengths: from a function whose sizes vary to one with static shapes, at the largest sizes. Each tensor is
// padded with elements of no meaning, and masks keep those from reaching the others.
#pragma once

#include "compiler/graph/ir/graph.h"
#include "support/size.h"

namespace canter::pad {

// A dimension in memory. One that a reshape has merged keeps the padding of each of its factors: a [batch, length]
// that becomes [batch * length] does not move. Only the first factor can be a constant.
struct Dim {
  // What the padding holds, beside the elements that count.
  enum class Fill : uint8_t { Anything, MinusInfinity, Zero };

  Dim() = default;
  explicit Dim(const Size& size, bool uniform = false) : is_uniform(uniform) { append(size); }

  void append(const Size& factor);
  Size size() const;
  int64_t extent() const;  // With the padding.
  bool is_static() const { return factors.size() == 1 && factors[0].constant(); }

  Sizes factors = {1};
  bool is_uniform = false;  // The elements are all the same along it, so any layout is as good as another.
  Fill fill = Fill::Anything;
};
using Dims = std::vector<Dim>;

// The room that a factor takes.
inline int64_t extent_of(const Size& factor) { return std::max<int64_t>(factor.range().most, 0); }
// All of a tensor's dimensions as one.
Dim merged(std::span<const Dim> dims);

// A call is valid only if `holds` is not 0. "{0}" in the message stands for values[0].
struct Requirement {
  Size holds;
  std::string message;
  Sizes values;
};

// The program cannot have any of the sizes in the symbols' ranges.
class ImpossibleSizes : public Error {
 public:
  explicit ImpossibleSizes(const std::string& message) : Error(ErrorKind::Invalid, message) {}
};

struct Argument {
  Sizes shape;
  std::optional<Size> value;  // Of an integer scalar, which is then no longer passed.
};

struct Signature {
  std::vector<Dims> results;
  Sizes table;  // What the new last parameter, a list of i32, must hold.
  std::vector<Requirement> requirements;
};

// Takes a module of one function without calls or tuples, and an argument for each parameter. Afterwards every shape is
// static, and the attributes of compiler/graph/ir/lengths.h say how much of each result is padding.
Signature pad_to_bounds(Module& module, const std::vector<Argument>& arguments);

}  // namespace canter::pad
