// Loops whose number of trips is known.
#pragma once

#include <optional>

#include "compiler/graph/ir/graph.h"

namespace canter {

// A value that is `first` in a loop's first trip, and grows by `step` in each.
struct Progression {
  int64_t first;
  int64_t step;
};

struct Counter {
  Value parameter;  // Of the loop's body.
  Progression values;
  int64_t trips;
};

// For a While that adds a constant to a counter while it is below another.
std::optional<Counter> counter_of(const Node& loop);

// For a value of the loop's body that at most `depth` sums and differences make from the counter and constants.
std::optional<Progression> progression_of(Value x, const Counter& counter, int depth = 4);

}  // namespace canter
