#include "runtime/routines/host.h"

#include <charconv>
#include <string>
#include <utility>

#include "runtime/routines/routines.h"
#include "support/error.h"

namespace canter {
namespace {

thread_local const HostCallScope::Handler* current_handler = nullptr;

}  // namespace

HostCallScope::HostCallScope(const Handler& handler) : outer_(std::exchange(current_handler, &handler)) {}

HostCallScope::~HostCallScope() { current_handler = outer_; }

Routine prepare_host_call(const RoutineStep& step) {
  return [step](void* const* buffers) {
    if (current_handler == nullptr || !*current_handler)
      fail(ErrorKind::Invalid, "the program calls its host, so needs a context that has a callback");
    (*current_handler)(step, buffers);
  };
}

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
