// Host routines: work that a program hands to ordinary C++, such as sorting.
#pragma once

#include <functional>

#include "abi/program.h"

namespace canter {

// Runs one RoutineStep on its operands and then its results. Any number of threads may call it at once.
using Routine = std::function<void(void* const* buffers)>;

// Makes the routine for a step once, when its program is loaded, or throws if it knows none by that name.
using RoutineResolver = std::function<Routine(const RoutineStep& step)>;

// The routine of a step that has one. Errors, now and when it runs, start with the step's place in the user's source.
Routine resolve_routine(const Step& step, const RoutineResolver& resolver);

}  // namespace canter
