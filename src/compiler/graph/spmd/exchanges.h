// Collectives in terms of the runtime's exchanges, which only move bytes. Reductions are ordinary ops, in a fixed
// order.
#pragma once

#include "compiler/graph/ir/builder.h"
#include "compiler/graph/spmd/sharding.h"

namespace canter::spmd {

struct Combine {
  std::function<Value(Builder&, Value, Value)> apply;
  bool is_plain = false;  // It is one op, which takes any element type.
};

Combine combine_with(Op op);

// In each of these, groups[d] lists the devices whose operands device d needs, in order. The lists are of one length;
// in those of all_reduce() and receive(), -1 stands for a device that is missing.
class Exchanges {
 public:
  explicit Exchanges(Module& module);

  // Puts what finds the device's number at the start of the function. Call it last.
  void finish();

  // table[d] on device d, as an i32 scalar.
  Value per_device(Builder& builder, const Ints& table);
  // `x` on the devices with a non-zero entry, and zeros on the others.
  Value keep_on(Builder& builder, Value x, const Ints& table);

  // The operands one after another, as a tensor of this shape; zeros for those that are missing.
  static Value receive(Builder& builder, std::string_view name, Value x, const Groups& groups, const Ints& shape);

  static Value all_gather(Builder& builder, std::string_view name, Value x, int64_t dimension, const Groups& groups);
  static Value all_to_all(Builder& builder, Value x, int64_t split, int64_t joined, const Groups& groups);
  Value reduce_scatter(Builder& builder, Value x, int64_t dimension, const Groups& groups, const Combine& combine);
  Value all_reduce(Builder& builder, Value x, const Groups& groups, const Combine& combine);

 private:
  // Combines the rows of `stack`, from the first to the last that the device has.
  Value fold(Builder& builder, Value stack, const Groups& groups, const Combine& combine);

  Module& module_;
  Region prologue_;
  Value device_;
};

}  // namespace canter::spmd
