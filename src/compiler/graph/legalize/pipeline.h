// From any valid module to the core.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/graph/ir/graph.h"
#include "support/dump.h"

namespace canter {

// With this flag among a module's attributes, functions of narrower numbers are not worked out in f64.
constexpr const char* kWithoutF64 = "canter.without_f64";

// Leaves `entry` as the module's only function, with dynamic shapes specialised on `arguments` (types for those that
// have dynamic sizes, values for those that are sizes). Afterwards:
//  - Only core ops remain (compiler/graph/ir/op.h), with static shapes, and no dead or repeated nodes.
//  - No type is a tuple, token, complex or quantised. At the function's edge, a tuple is flattened, a token is
//    i1[0], a quantised tensor is its storage and a complex one has a last dimension of 2, so bytes are unchanged.
//  - The operands of an elementwise op all have the result's shape, and BitcastConvert keeps the width.
//  - A value with no elements is a Constant or a Parameter, or passes through While, Case or CustomCall.
//  - Regions of reductions and scatters hold no While, Case or CustomCall.
//  - Each CustomCall names a routine in "call_target_name", with its bytes in "config". Its operands and results
//    are row-major. Where "output_aliases" is present, result i starts as operand output_aliases[i], unless that is -1.
void lower_to_core(Module& module, std::string_view entry, const std::vector<Attribute>& arguments, Dump& dump);

// Runs one pass as a stage of the dump, which may print and verify what it leaves.
void run_pass(Dump& dump, std::string_view name, Module& module, const std::function<void(Module&)>& pass);

// Folds small constants, merges views, and removes repeated and dead nodes. Keeps a core graph in the core.
void simplify(Module& module);

}  // namespace canter
