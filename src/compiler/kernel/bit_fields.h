// Small integers that are packed into larger ones.
#pragma once

#include <functional>
#include <optional>

#include "compiler/kernel/kernel.h"

namespace canter::kernel {

// What an integer is, if it only shifts, masks and extends some bits of one loaded element.
struct BitField {
  enum class Fill : uint8_t { Zeros, Sign, Unknown };

  Expr load;
  int first = 0;  // In the element.
  int bits = 0;
  int place = 0;            // In the integer. The bits below are zeros.
  Fill fill = Fill::Zeros;  // The bits above, if there are any.
};
std::optional<BitField> bit_field_of(Expr integer);

// Gives an element of a buffer if it is known when compiling, and otherwise null.
using KnownElements = std::function<Expr(int buffer, int64_t position)>;

// Turns the ways in which programs take nibbles out of bytes and words into LoadNibble, so that schedules meet one
// form. It looks only at kernels that reduce a large array of integers. Returns whether it changed anything.
bool find_nibbles(Kernel& kernel, const KnownElements& known);

}  // namespace canter::kernel
