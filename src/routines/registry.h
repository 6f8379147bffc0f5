// The routines that Canter itself provides.
#pragma once

#include "runtime/routine.h"

namespace canter {

// The RoutineResolver for compiled programs: Executable(compile(module), prepare_routine).
Routine prepare_routine(const Step& step);

}  // namespace canter
