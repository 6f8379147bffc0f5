#include "runtime/routines/host.h"

#include <charconv>
#include <string>

#include "runtime/routines/routines.h"
#include "support/error.h"

namespace canter {

Host& host() {
  static Host the_host;
  return the_host;
}

Routine prepare_callback(const RoutineStep& step) {
  if (host().call_back == nullptr) fail(ErrorKind::Unsupported, "the program calls back into Python, so needs JAX");
  int64_t id = -1;
  std::from_chars(step.config.data(), step.config.data() + step.config.size(), id);
  return [id](void* const* buffers) {
    std::string failure;
    const auto report = [](void* context, const char* message) { *static_cast<std::string*>(context) = message; };
    host().call_back(id, buffers, report, &failure);
    if (!failure.empty()) fail(ErrorKind::Invalid, "a Python callback failed:\n{}", failure);
  };
}

}  // namespace canter
