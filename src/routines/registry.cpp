#include "routines/registry.h"

#include "support/error.h"

namespace canter {

Routine prepare_routine(const Step& step) {
  fail(ErrorKind::Unsupported, "{}: custom_call: no handler is registered for '{}'", step.source, step.name);
}

}  // namespace canter
