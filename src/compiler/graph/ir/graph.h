// The graph IR: StableHLO's ops in SSA form, with nested regions.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compiler/graph/ir/attribute.h"
#include "compiler/graph/ir/op.h"
#include "support/error.h"

namespace canter {

// A place in the user's source.
struct SourceLocation {
  std::string file;
  int line = 0;
  int column = 0;
  std::string name;  // The framework's name for the op, such as "jit(f)/sin".
};

// "file:line:column", or what is known of it.
std::string to_string(const SourceLocation* location);

struct Node;

// One result of a node.
struct Value {
  Node* node = nullptr;
  int index = 0;

  const Type& type() const;
  const Ints& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  explicit operator bool() const { return node != nullptr; }
  bool operator==(const Value&) const = default;
};
using Values = std::vector<Value>;

struct ValueHash {
  size_t operator()(Value value) const { return std::hash<Node*>()(value.node) + static_cast<size_t>(value.index); }
};

// A block of nodes in an order that they may run in. It may use values of the regions around it.
struct Region {
  Values parameters;  // Op::Parameter nodes, which are not listed in `nodes`.
  std::vector<Node*> nodes;
  Values results;
};

struct Node {
  Op op = Op::Parameter;
  int id = 0;  // Unique in the module and below Module::node_count(), so that passes can index tables by it.
  Values operands;
  std::vector<Type> types;
  Attributes attributes;
  std::vector<Region> regions;
  const SourceLocation* location = nullptr;
  Values replacement;  // What rewrite() has put in the node's place. Empty while the node is in the graph.

  Value result(int index = 0) { return {this, index}; }
  Values results();
  const Type& type() const { return types[0]; }
};

inline const Type& Value::type() const { return node->types[index]; }

std::vector<Type> types_of(const Values& values);

// The value of a Constant, and otherwise null.
inline const Literal* constant_of(Value value) {
  return value.node->op == Op::Constant ? &value.node->attributes.literal("value") : nullptr;
}

// Among a parameter's attributes: it has the same contents on every run.
constexpr const char* kFrozen = "canter.frozen";

// Among a Convolution's. It is depthwise, and computes its input's padding on the way into fast memory.
constexpr const char* kStagesInput = "stages_input";
// It sums in the order that its weights lie in, and not in its input's.
constexpr const char* kWalksWeights = "walks_weights";

struct Function {
  std::string name;
  Region body;
  std::vector<Attributes> parameter_attributes;  // One for each parameter.
  std::vector<Attributes> result_attributes;     // One for each result.
};

// Owns its nodes and locations; they live, at fixed addresses, as long as it does.
class Module {
 public:
  Module() = default;
  Module(Module&&) noexcept = default;
  Module& operator=(Module&&) = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module() = default;

  Node* new_node(Op op);
  const SourceLocation* new_location(SourceLocation location);
  int node_count() const { return static_cast<int>(nodes_.size()); }

  Function* find_function(std::string_view function_name);  // Null if there is none.

  std::string name;
  Attributes attributes;
  std::vector<Function> functions;

 private:
  std::deque<Node> nodes_;
  std::deque<SourceLocation> locations_;
};

// The associative and commutative op that a region applies to its two parameters, or Op::Parameter if it does
// anything else.
Op combiner_op(const Region& region);

// Whether the node's result is its operand's elements in their order, in another shape.
bool only_reshapes(const Node& node);

// Whether a DotGeneral or a Convolution sums in a wider type than its operands'.
inline bool has_narrow_operands(const Node& node) {
  return bit_width(node.operands[0].dtype()) < bit_width(node.type().dtype);
}

// Visits each node of the region in order, and after each node those of its own regions.
void walk(const Region& region, const std::function<void(Node&)>& visit);

// Whether the node, or one in its regions, must run even if its results are unused. Such nodes keep their order.
bool has_side_effects(const Node& node);

// The values that the node's regions use from outside the node, each once, in order of first use.
Values captured_values(const Node& node);

// Throws "file:line:column: op: message".
[[noreturn]] void fail_at(const Node& node, ErrorKind kind, const std::string& message);

// MLIR's generic form, which the text reader reads back. The contents of large constants are left out.
std::string to_string(const Module& module);

}  // namespace canter
