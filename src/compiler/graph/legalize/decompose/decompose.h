// The larger decompositions of decompose_ops(). Each builds the values that replace the node's results.
#pragma once

#include "compiler/graph/ir/builder.h"

namespace canter {

Values decompose_batch_norm(Builder& builder, const Node& node);
// What a collective does when this process is the only one.
Values decompose_collective(Builder& builder, const Node& node);

// Philox and Threefry give the bits that XLA gives.
Values decompose_rng_bit_generator(Builder& builder, const Node& node);
// Gives each rng inside a loop a fourth operand, a u64 that tells the trips of the loops around it apart.
void number_trips_for_rng(Module& module);
// Draws from a stream that depends only on the node's place in the program, and on that operand.
Value decompose_rng(Builder& builder, const Node& node);

Value decompose_map(Builder& builder, const Node& node);
Values decompose_scan(Builder& builder, const Node& node);

Value decompose_dot(Builder& builder, const Node& node);
Value decompose_einsum(Builder& builder, const Node& node);
Value decompose_ragged_dot(Builder& builder, const Node& node);
Value decompose_index_select(Builder& builder, const Node& node);
Value decompose_broadcasting(Builder& builder, const Node& node);

}  // namespace canter
