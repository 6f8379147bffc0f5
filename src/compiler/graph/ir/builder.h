// Building and rewriting graphs.
#pragma once

#include <functional>
#include <optional>

#include "compiler/graph/ir/graph.h"

namespace canter {

// Appends nodes to a region. The shape helpers return their operand where they would change nothing.
class Builder {
 public:
  Builder(Module& module, Region& region, const SourceLocation* location = nullptr)
      : module_(module), region_(region), location_(location) {}

  Module& module() { return module_; }
  const SourceLocation* location() const { return location_; }

  Node* node(Op op, Values operands, std::vector<Type> types, Attributes attributes = {},
             std::vector<Region> regions = {});
  Value op(Op op, Values operands, Type type, Attributes attributes = {});
  Value parameter(Type type);
  // A region whose results `body` makes from its parameters.
  Region region(const std::vector<Type>& parameters, const std::function<Values(Builder&, const Values&)>& body);
  // Copies the nodes of `source` here with `arguments` for its parameters, and returns its results.
  Values inline_region(const Region& source, const Values& arguments);

  Value constant(Literal literal);
  Value splat(Type type, double value);
  Value iota(Type type, int64_t dimension);

  Value unary(Op op, Value x);
  Value binary(Op op, Value a, Value b);
  Value compare(const char* direction, Value a, Value b);  // "EQ", "NE", "LT", "LE", "GT" or "GE".
  Value select(Value condition, Value a, Value b);
  Value convert(Value x, DType dtype);
  Value bitcast(Value x, DType dtype);

  Value broadcast(Value x, Ints shape, Ints dimensions);
  Value reshape(Value x, Ints shape);
  Value transpose(Value x, Ints permutation);
  Value reverse(Value x, Ints dimensions);
  Value slice(Value x, Ints start, Ints limit, Ints strides = {});
  Value slice_along(Value x, int64_t dimension, int64_t start, int64_t limit);
  Value pad(Value x, Value padding, Ints low, Ints high, Ints interior = {});
  Value concatenate(Values parts, int64_t dimension);
  Value dynamic_slice(Value x, const Values& start, Ints sizes);
  Value dynamic_update_slice(Value x, Value update, const Values& start);
  // A region that applies the binary `op` to two scalars.
  Region combiner(Op op, DType dtype);
  // Reduces with the binary op `combiner`, from the scalar `init`.
  Value reduce(Op combiner, Value x, Value init, Ints dimensions);
  // Runs `body(builder, counter, carries)` for an i32 counter in [0, count), and returns the last carries.
  Values for_loop(int64_t count, const Values& carries,
                  const std::function<Values(Builder&, Value, const Values&)>& body);

 private:
  Module& module_;
  Region& region_;
  const SourceLocation* location_;
};

// The "compare_type" of a comparison that names none.
std::string default_compare_type(DType dtype);

// Offers the type of every parameter and result in `region`, at any depth, to be changed in place.
void retype(const Region& region, void (*change)(Type& type));

// Points each value whose node has a `replacement` at what replaces it.
void follow_replacements(Values& values);

// Returns the values that replace the node's results, or nothing to keep the node (which it may change in place).
using Rewriter = std::function<std::optional<Values>(Builder&, Node&)>;

// Offers each node of `region` to `rewriter` in order, with its operands already replaced and its own regions
// already rewritten. What the rewriter builds goes before the node, takes its location and is not offered again.
void rewrite(Module& module, Region& region, const Rewriter& rewriter);

}  // namespace canter
