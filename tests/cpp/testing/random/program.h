// Seeded random programs.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/graph/ir/graph.h"

namespace canter::random {

// How closely a compiled float must match the evaluator's. Programs are built so that rounding cannot reach an op
// that would magnify it, and so need no loose tolerance.
enum class Grade : uint8_t {
  Exact,        // Any value, and the same one. Every integer is of this grade.
  Whole,        // A whole number so small that sums are exact in any order, fused or not. A zero may have either sign.
  Approximate,  // Within a few units in the last place. Such values are only moved around.
};

// A program is a list of seeds, one for each step, so that leaving some out gives a smaller one.
struct Recipe {
  uint64_t seed = 0;
  std::vector<uint64_t> steps;
  int64_t elements = 0;  // About the most that a tensor holds.
  int only_result = -1;  // If not -1, the other results are left out.
};

Recipe make_recipe(uint64_t seed);

struct RandomProgram {
  Module module;  // Its first function is "main".
  std::vector<Literal> arguments;
  std::vector<Grade> grades;  // Of the results.
};

// The evaluator knows only core ops, so it is given a twin of the program in which the others are spelled out.
enum class Spelling : uint8_t { AnyOps, CoreOps };

RandomProgram build(const Recipe& recipe, Spelling spelling = Spelling::AnyOps);

}  // namespace canter::random
