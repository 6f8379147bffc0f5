// The routines that Canter itself provides.
#pragma once

#include "runtime/device/routine.h"

namespace canter {

// The RoutineResolver for compiled programs: Executable(compile(module), prepare_routine).
Routine prepare_routine(const RoutineStep& step);

// Whether a routine of this name runs in a process that has no JAX to lend it handlers and callbacks.
bool needs_no_host(std::string_view name);

}  // namespace canter
