// Recognising softmax, however it is spelled.
//
// Any weights of the form exp(score - shift) * factor / divisor will do, where all but the score are functions of the
// row's maximum and of its sums of such weights. They equal exp(score - maximum) times a number for the row, and that
// number is worked out with the program's own formulas. So guards against empty rows, an epsilon, or subtracting a
// logsumexp need no rule of their own.
#pragma once

#include <optional>

#include "compiler/graph/optimize/attention/elements.h"

namespace canter::attention {

struct Softmax {
  struct Factor {
    Op op;  // Multiply or Divide.
    Element element;
  };

  kernel::Expr key;
  Path scores;                  // From the weights.
  std::vector<Element> shifts;  // In the order that they are subtracted.
  std::vector<Factor> factors;
};

// If the weights are a softmax along `key`, up to a number for each row that rescale() can compute.
std::optional<Softmax> match_softmax(Module& module, const Element& weights, kernel::Expr key);

// What online softmax gives for a row. Both are f32 arrays of one shape.
struct RowTotals {
  Value maximum;
  Value sum;
};

// Turns a sum that is weighted by exp(score - maximum) into one that has the program's weights.
Value rescale(Builder& builder, const Softmax& softmax, const RowTotals& totals, Value weighted);
// The sum of the program's weights.
Value sum_of_weights(Builder& builder, const Softmax& softmax, const RowTotals& totals);

// Add or Maximum, if the node is a plain f32 reduction by that op from its identity; and otherwise Op::Parameter.
Op plain_reduction(const Node& node);

}  // namespace canter::attention
