// What fusion needs to know about each node before it decides anything.
#pragma once

#include <climits>
#include <vector>

#include "compiler/graph/ir/graph.h"

namespace canter::plan {

struct NodeFacts {
  const Region* region = nullptr;
  int position = 0;  // In running order; the nodes of a loop's regions come just before the loop.
  // Operations for each element, of the node and of everything that it post-dominates.
  double cost = 0;
  // The bytes that its elements come from, if only elementwise ops and views lie between.
  double source_bytes = 0;
  // The largest array that it is made from by ops that are cheap to repeat. The differences between all pairs of
  // points, and any function of them, are far larger than that.
  double largest_source_bytes = 0;
  bool is_score = false;         // It lies between a Scores and an Attention.
  int overwritten_at = INT_MAX;  // The position of the first node that would update it in place.
};

struct GraphFacts {
  std::vector<Node*> order;  // By position. Holds the nodes of While and Case regions, not those of combiners.
  std::vector<NodeFacts> nodes;

  const NodeFacts& operator[](const Node* node) const { return nodes[node->id]; }
};

GraphFacts gather_facts(const Module& module, const Region& body);

// Whether a node costs nothing to compute again: it only changes an index, or is one constant.
bool is_free(const Node& node);

// The value that `value` only reshapes, or else itself.
Value unshaped(Value value);

// Whether the node is a slice whose neighbouring elements lie apart in its operand.
bool is_strided_slice(const Node& node);

// Whether the node must be in memory because the program or the optimiser says so.
bool is_marked_stored(const Node& node);

constexpr double kReductionCost = 100;  // So high that no reduction is done twice.

// Operations for each element of the node itself.
double own_cost(const Node& node);

}  // namespace canter::plan
