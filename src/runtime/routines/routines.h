// Makes each of the routines that abi/routines.h describes.
#pragma once

#include "runtime/device/routine.h"

namespace canter {

Routine prepare_sort(const RoutineStep& step);
Routine prepare_fft(const RoutineStep& step);
Routine prepare_cholesky(const RoutineStep& step);
Routine prepare_lower_solve(const RoutineStep& step);
Routine prepare_qr(const RoutineStep& step);
Routine prepare_reflector_product(const RoutineStep& step);
Routine prepare_fail(const RoutineStep& step);
Routine prepare_callback(const RoutineStep& step);
Routine prepare_host_call(const RoutineStep& step);
Routine prepare_ffi_call(const RoutineStep& step);

// Null if the step is not one of those in abi/device_routines.h.
Routine prepare_device_routine(const RoutineStep& step);

bool is_lapack_call(std::string_view target);
Routine prepare_lapack_call(const RoutineStep& step);

}  // namespace canter
