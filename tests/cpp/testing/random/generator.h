// The state that the steps of a random program share, and the steps.
#pragma once

#include <random>

#include "compiler/graph/ir/builder.h"
#include "testing/random/program.h"

namespace canter::random {

constexpr double kSmall = 4;  // The bound of fresh and tamed whole numbers.

struct Item {
  Value value;
  Grade grade = Grade::Exact;
  double bound = 0;  // On the magnitude of whole numbers.

  Item with(Value other) const { return {other, grade, bound}; }
  const Type& type() const { return value.type(); }
  const Ints& shape() const { return value.shape(); }
  DType dtype() const { return value.dtype(); }
  int64_t rank() const { return type().rank(); }
};

class Generator {
 public:
  Generator(RandomProgram& program, int64_t elements, Spelling spelling);

  // Chance. None of it uses the standard distributions, whose results differ between libraries.
  void reseed(uint64_t seed) { engine_.seed(seed); }
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  uint64_t bits() { return engine_(); }
  bool one_in(int count) { return between(1, count) == 1; }
  template <typename T>
  T choose(const std::vector<T>& options) {
    return options[between(0, std::ssize(options) - 1)];
  }
  Ints permutation(int64_t size);
  Ints subset(int64_t size);  // Ascending.
  int64_t awkward_size(int64_t most);
  Ints shape(int64_t rank, int64_t most_elements);
  Ints reshaping(int64_t size);
  DType any_dtype();
  DType arithmetic_dtype();

  // Operands.
  Item any(int64_t least_rank = 0);      // Usually a recent result.
  Item precise(int64_t least_rank = 0);  // Not Approximate.
  Item of_type(const Type& type, Grade grade);
  Item like(const Item& item, Ints shape) { return of_type(Type(item.dtype(), std::move(shape)), item.grade); }
  Item fresh(const Type& type, Grade grade);
  Value parameter(Literal value);
  Value indices(const Ints& shape, int64_t limit, DType dtype);  // Mostly in [0, limit], but some far outside.
  DType index_dtype();
  // An integer or a whole number from `item`, such that `growth` times its bound is still exact.
  Item summable(const Item& item, double growth);
  Item tamed(const Item& item);
  Item small_floats(const Ints& shape) { return tamed(of_type({DType::F32, shape}, Grade::Whole)); }

  Builder& builder() { return *builder_; }
  int64_t elements() const { return elements_; }
  int depth() const { return depth_; }
  void add(const Item& item) { items_.push_back(item); }
  const std::vector<Item>& items() const { return items_; }

  // One of two ways to compute a value, as the spelling asks. Neither may draw from the generator.
  using Way = std::function<Value(Builder&)>;
  Value either(const Way& with_any_ops, const Way& with_core_ops);
  const Region& ways_not_taken() const { return not_taken_; }

  // Adds one random op, or a few that belong together.
  void step();
  // Runs `body` with a nested region's builder. What it adds is forgotten afterwards.
  Values inside(Builder& nested, const std::function<Values()>& body);

 private:
  Literal literal(const Type& type, Grade grade);

  RandomProgram& program_;
  int64_t elements_;
  Spelling spelling_;
  Region not_taken_;
  Builder top_;
  Builder* builder_ = &top_;
  int depth_ = 0;
  std::mt19937_64 engine_;
  std::vector<Item> items_;
};

inline Value rounded(Builder& b, Value x) { return b.unary(Op::RoundNearestEven, x); }

inline Value scaled(Builder& b, Value x, double factor, double shift) {
  return b.binary(Op::Add, b.binary(Op::Multiply, x, b.splat(x.type(), factor)), b.splat(x.type(), shift));
}

// elementwise.cpp
void add_elementwise(Generator& g);
void add_conversion(Generator& g);
void add_selection(Generator& g);
// movement.cpp
void add_view(Generator& g);
void add_join(Generator& g);
void add_dynamic_slice(Generator& g);
void add_gather(Generator& g);
void add_scatter(Generator& g);
// reductions.cpp
void add_reduce(Generator& g);
void add_window(Generator& g);
void add_select_and_scatter(Generator& g);
void add_dot(Generator& g);
void add_convolution(Generator& g);
// decomposed.cpp
void add_decomposed(Generator& g);
// numerical.cpp
void add_numerical(Generator& g);
// chlo.cpp
void add_chlo(Generator& g);
// one_device.cpp
void add_device_op(Generator& g);
// control.cpp
void add_loop(Generator& g);
void add_case(Generator& g);

}  // namespace canter::random
