// JAX's lapack_*_ffi calls on the system's LAPACK, for processes that have no jaxlib to carry one.
#include <memory>

#include "runtime/routines/lapack/direct.h"
#include "runtime/routines/lapack/spectral.h"
#include "runtime/routines/routines.h"
#include "support/error.h"

namespace canter {
namespace lapack {
namespace {

constexpr std::string_view kPrefix = "lapack_";
constexpr std::string_view kSuffix = "_ffi";

using Method = void (*)(const Member&);

template <typename T>
Method method_for(std::string_view name) {
  constexpr bool kComplex = kIsComplex<T>;
  constexpr std::pair<std::string_view, Method> kMethods[] = {
      {"potrf", potrf<T>},
      {"getrf", getrf<T>},
      {"geqrf", geqrf<T>},
      {"geqp3", geqp3<T>},
      {kComplex ? "ungqr" : "orgqr", orgqr<T>},
      {kComplex ? "unmqr" : "ormqr", ormqr<T>},
      {"trsm", trsm<T>},
      {"gehrd", gehrd<T>},
      {kComplex ? "hetrd" : "sytrd", sytrd<T>},
      {"gtsv", gtsv<T>},
      {kComplex ? "heevd" : "syevd", syevd<T>},
      {"gesdd", svd<T, true>},
      {"gesvd", svd<T, false>},
      {"geev", geev<T>},
      {"gees", gees<T>},
  };
  for (const auto& [known, method] : kMethods) {
    if (known == name) return method;
  }
  return nullptr;
}

// "dgetrf" for "lapack_dgetrf_ffi".
std::string_view function_in(std::string_view target) {
  const bool fits = target.starts_with(kPrefix) && target.substr(kPrefix.size()).ends_with(kSuffix);
  return fits ? target.substr(kPrefix.size(), target.size() - kPrefix.size() - kSuffix.size()) : "";
}

Method find_method(std::string_view function) {
  switch (function.empty() ? 0 : function[0]) {
    case 's': return method_for<float>(function.substr(1));
    case 'd': return method_for<double>(function.substr(1));
    case 'c': return method_for<std::complex<float>>(function.substr(1));
    case 'z': return method_for<std::complex<double>>(function.substr(1));
    default: return nullptr;
  }
}

}  // namespace
}  // namespace lapack

bool is_lapack_call(std::string_view target) { return lapack::find_method(lapack::function_in(target)) != nullptr; }

Routine prepare_lapack_call(const RoutineStep& step) try {
  const std::string function(lapack::function_in(step.name));
  const auto call = std::make_shared<const lapack::Call>(step, function, function.ends_with("gtsv") ? 3 : 0);
  return [call, method = lapack::find_method(function)](void* const* buffers) {
    for (int64_t i = 0; i < call->batch; ++i) method({*call, buffers, i});
  };
} catch (const Error& error) {
  fail(error.kind(), "the program calls {}: {}", step.name, error.what());
}

}  // namespace canter
