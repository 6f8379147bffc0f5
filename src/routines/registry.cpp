#include "routines/registry.h"

#include <utility>

#include "routines/routines.h"
#include "support/routines.h"

namespace canter {

Routine prepare_routine(const Step& step) {
  using namespace routine_name;
  static constexpr std::pair<std::string_view, Routine (*)(const Step&)> kRoutines[] = {
      {kSort, prepare_sort},
      {kFft, prepare_fft},
      {kCholesky, prepare_cholesky},
      {kLowerSolve, prepare_lower_solve},
      {kQr, prepare_qr},
      {kReflectorProduct, prepare_reflector_product},
      {kCallback, prepare_callback},
  };
  for (const auto& [name, prepare] : kRoutines) {
    if (step.name == name) return prepare(step);
  }
  return prepare_ffi_call(step);
}

}  // namespace canter
