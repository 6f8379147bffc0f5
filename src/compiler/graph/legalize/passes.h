// The steps of lower_to_core(), in the order that it runs them. All but the first take a module of one function.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/graph/ir/builder.h"

namespace canter {

enum class Shardy : uint8_t { Remove, Keep };

// Leaves `entry` as the only function. Afterwards there are no calls, composites, casts or (unless they are kept)
// Shardy ops, and the computations that a custom call names are its regions.
void inline_calls(Module& module, std::string_view entry, Shardy shardy = Shardy::Remove);

// Afterwards no type is a tuple.
void flatten_tuples(Module& module);

// Whether a size is dynamic, or an op takes sizes as operands.
bool has_dynamic_shapes(const Function& function);

// Afterwards every shape is static, and the dynamic_* ops are their static forms. `arguments` are lower_to_core()'s.
void refine_shapes(Module& module, const std::vector<Attribute>& arguments);

// Afterwards the operands of a reduction or scatter have its region's element types, and the two operands of a
// contraction have one element type unless they are quantised.
void promote_operands(Module& module);

// Afterwards no type is quantised.
void lower_quantized(Module& module);

// Removes buffer types and the custom calls that are hints, unwraps those that are ops, and leaves comparators
// simplified.
void resolve_custom_calls(Module& module);

// Rewrites the ops outside the core, but for elementwise functions and tokens, in terms of those in it.
void decompose_ops(Module& module);

// Afterwards the regions of reductions and scatters hold no control flow.
void sequence_combiners(Module& module);

// Afterwards no type is complex.
void split_complex(Module& module);

// Rewrites CHLO's elementwise functions of real numbers as formulas.
void expand_functions(Module& module);

// Gives Select a predicate of the result's shape and makes BitcastConvert keep the width.
void normalize_elementwise(Module& module);

// Afterwards tokens are i1[0], and no op computes or reads a tensor without elements.
void remove_empty_tensors(Module& module);

// Removes the nodes whose results are unused and that have no side effects.
void remove_dead_nodes(Module& module);

// Removes the carries of loops and the results of branches that nothing needs, and what only they need.
void remove_dead_results(Module& module);

// Rewrites the body of the module's one function.
inline void rewrite(Module& module, const Rewriter& rewriter) { rewrite(module, module.functions[0].body, rewriter); }

}  // namespace canter
