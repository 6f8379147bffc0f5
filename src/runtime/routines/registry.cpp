#include "runtime/routines/registry.h"

#include <algorithm>
#include <utility>

#include "abi/routines.h"
#include "runtime/routines/routines.h"

namespace canter {

namespace {

using namespace routine_name;
using Row = std::pair<std::string_view, Routine (*)(const RoutineStep&)>;

constexpr Row kOwnRoutines[] = {
    {kSort, prepare_sort},
    {kFft, prepare_fft},
    {kCholesky, prepare_cholesky},
    {kLowerSolve, prepare_lower_solve},
    {kQr, prepare_qr},
    {kReflectorProduct, prepare_reflector_product},
    {kFail, prepare_fail},
};

}  // namespace

Routine prepare_routine(const RoutineStep& step) {
  for (const auto& [name, prepare] : kOwnRoutines) {
    if (step.name == name) return prepare(step);
  }
  if (Routine routine = prepare_device_routine(step)) return routine;
  if (step.name == kCallHost) return prepare_host_call(step);
  return step.name == kCallback ? prepare_callback(step) : prepare_ffi_call(step);
}

bool needs_no_host(std::string_view name) {
  return std::ranges::count(kOwnRoutines, name, &Row::first) > 0 || is_lapack_call(name);
}

}  // namespace canter
