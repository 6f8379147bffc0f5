// Control flow that the host need not wait for. Every launch is submitted, and its shader does nothing unless a word of
// the device's memory, its predicate, is set.
#pragma once

#include <optional>

#include "compiler/loops/shader.h"
#include "compiler/plan/plan.h"

namespace canter::gpu {

constexpr int64_t kPredicateBytes = kWidestAccess;  // From one predicate to the next.

// Whether a Case costs less if all its branches are launched than if the host reads its index.
bool is_worth_predicating(const plan::Step& choice);

// How many trips of a While to launch before the host reads its condition. 1 if it is not to be predicated.
int64_t trips_between_reads(const plan::Step& loop);

// Sets a predicate for each branch of a Case, or for leaving and for going on with a While. Its buffers are the step's
// scalar, the predicates and, if `is_nested`, the predicate that the step itself is under.
kernel::Kernel predicates_kernel(const plan::Step& step, bool is_nested);

// Gives a job's shader one more argument, the last, for its predicate.
void add_predicate(Shader& shader);

}  // namespace canter::gpu
