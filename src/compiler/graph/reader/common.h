// What the text and bytecode readers share.
#pragma once

#include <optional>
#include <string_view>

#include "compiler/graph/ir/graph.h"

namespace canter {

// The op that a full name such as "stablehlo.add" or "mhlo.add" stands for. Where several names share one op, adds
// the attributes that tell them apart.
std::optional<Op> resolve_op(std::string_view name, Attributes& attributes);

// Brings attributes as they were written into the form of the op's row: flat, of the row's kinds, with defaults
// filled in. Those that the row does not list are dropped, except on a custom call.
void normalize_attributes(Node& node);

// Takes the function that a generic func op, with its one region, defines.
Function function_from(Node& node);
bool is_public(const Node& function);

// The module attribute that lists the names of private functions.
constexpr std::string_view kPrivateFunctions = "canter.private";
// The one that lists Shardy's meshes, each as its "sym_name" and the text of its "mesh".
constexpr std::string_view kMeshes = "canter.meshes";
// The items of such an attribute. None if it is missing.
std::span<const Attribute> module_list(const Module& module, std::string_view name);
void append_to_module_list(Module& module, std::string_view name, Attribute item);

void add_function(Module& module, Function function, bool is_public);
// Adds what the source writes on a module to what the reader has noted there.
void add_module_attributes(Module& module, Attributes attributes);

// A tensor type, checked against the limits.
Type tensor_type(Type element, Ints shape);
Type buffer_type(Type tensor);
// A tuple type, checked against the limits.
Type checked_tuple_type(std::vector<Type> members);
Type complex_type(const Type& part);
// The scalar type of a quantised element. Checks the parameters.
Type quantized_type(DType storage, Quantization quantization);

// A literal from MLIR's raw storage: all elements or a single one, with booleans packed or not.
Literal literal_from_raw(Type type, std::string_view raw);

// The attribute for a typed number: a bool, int64_t or double where that loses nothing, else a rank-0 Literal.
Attribute scalar_attribute(DType dtype, uint64_t bits);

// Counts one level of nesting while it lives, and refuses to go past the limit.
class Nesting {
 public:
  explicit Nesting(int& depth);
  ~Nesting() { --depth_; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  int& depth_;
};

}  // namespace canter
