// The verifier's rules for each family of ops. Each checks a node whose operand, result and region counts are right,
// and returns the result types that its operands and attributes call for. A size may be kDynamic anywhere.
#pragma once

#include "compiler/graph/ir/dimensions.h"

namespace canter::rules {

using Types = std::vector<Type>;

Types elementwise(const Node& node);
Types broadcasting(const Node& node);
Types movement(const Node& node);
Types dynamic_movement(const Node& node);
Types gather(const Node& node);
Types scatter(const Node& node);
Types reduction(const Node& node);
Types contraction(const Node& node);
Types convolution(const Node& node);
Types control_flow(const Node& node);
Types communication(const Node& node);
Types numerical(const Node& node);
Types custom_call(const Node& node);

inline std::string describe(int64_t value) { return std::to_string(value); }
inline std::string describe(std::string_view text) { return std::string(text); }
inline std::string describe(Value value) { return to_string(value.type()); }
inline std::string describe(const Type& type) { return to_string(type); }
inline std::string describe(const Types& types) { return to_string(types); }
inline std::string describe(const Values& values) { return to_string(types_of(values)); }
inline std::string describe(const Ints& values) { return to_string(values); }

// Throws `rule`, with each "{}" replaced by the next of `found`.
[[noreturn]] void broken(const Node& node, std::string_view rule, std::initializer_list<std::string> found);

template <typename... Found>
void require(const Node& node, bool holds, std::string_view rule, const Found&... found) {
  if (!holds) broken(node, rule, {describe(found)...});
}

inline bool compatible(int64_t a, int64_t b) { return a == b || a == kDynamic || b == kDynamic; }
bool compatible(const Ints& a, const Ints& b);
// Whether each size is at most its bound, where both are known.
bool within(const Ints& sizes, const Ints& bounds);
// Quantised elements may differ in their scales and zero points.
bool same_element(const Type& a, const Type& b);
bool compatible(const Type& a, const Type& b);
bool compatible(const Types& a, const Types& b);
// The sizes that either of two compatible shapes knows.
Ints merged(Ints a, const Ints& b);
// Whether `to` is the same kind of number as `from`, and at least as wide.
bool promotable(const Type& from, const Type& to);

// The shape that all of `values` must have.
Ints common_shape(const Node& node, const Values& values);
// The attribute `name`, which must be below `rank`, or hold distinct dimensions that are.
int64_t dimension(const Node& node, std::string_view name, int64_t rank);
const Ints& dimensions(const Node& node, std::string_view name, int64_t rank);
void require_distinct(const Node& node, std::string_view what, const Ints& dimensions, int64_t rank);
// The attribute `name`, which must have `size` entries of at least `lowest`.
const Ints& sized(const Node& node, std::string_view name, int64_t size, int64_t lowest = INT64_MIN);
// The attribute `name`, which must be one of `spellings`.
const std::string& choice(const Node& node, std::string_view name, std::initializer_list<std::string_view> spellings);
// An operand that lists one integer for each of `size` dimensions.
void require_size_list(const Node& node, Value list, int64_t size);
// Checks a region that combines two scalars for each of `inputs`, and returns the scalars' types.
Types combiner(const Node& node, const Region& region, const Values& inputs);
// Checks a region that compares two scalars for each of `inputs`.
void comparator(const Node& node, const Region& region, const Values& inputs);

// `size` with `interior` elements between neighbours and `edges` more at its ends.
int64_t padded_size(const Node& node, int64_t size, int64_t interior, int64_t edges);

struct Window {
  Ints sizes;
  const char* base_dilations = nullptr;  // The attributes' names, where the op has them.
  const char* window_dilations = nullptr;
};
// How many windows fit along each dimension of `base`, given "window_strides" and "padding".
Ints window_counts(const Node& node, const Ints& base, const Window& window);

}  // namespace canter::rules
