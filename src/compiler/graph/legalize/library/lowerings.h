// The parts of lower_library(). Each returns the values that replace the node's results.
#pragma once

#include <string>
#include <string_view>

#include "compiler/graph/ir/builder.h"

namespace canter::library {

Values call_routine(Builder& builder, std::string_view name, std::string config, Values operands,
                    std::vector<Type> results);

// sort.cpp
Values lower_sort(Builder& builder, const Node& node);
Values lower_top_k(Builder& builder, const Node& node);
Values lower_approximate_top_k(Builder& builder, const Node& node);

// linear_algebra.cpp
Value lower_cholesky(Builder& builder, const Node& node);
Value lower_triangular_solve(Builder& builder, const Node& node);
Values lower_qr(Builder& builder, const Node& node);
Value lower_reflector_product(Builder& builder, const Node& node);

// foreign_calls.cpp
Values lower_foreign_call(Builder& builder, const Node& node);

// A custom call's typed attributes, under either of their names. Null if it has none.
const Attributes* backend_dictionary(const Node& node);

}  // namespace canter::library
