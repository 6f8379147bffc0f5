// How a program refuses its arguments, such as an index that is out of range.
#include <sstream>
#include <string>
#include <vector>

#include "runtime/routines/routines.h"
#include "support/error.h"

namespace canter {

Routine prepare_fail(const RoutineStep& step) {
  if (step.specs.empty() || step.specs[0].dtype != DType::I32 || !step.specs[0].shape.empty()) {
    fail(ErrorKind::Invalid, "{}: its first operand must be one i32, which picks a message", step.name);
  }
  std::vector<std::string> messages;
  std::istringstream config(step.config);
  for (std::string message; std::getline(config, message, '\0');) messages.push_back(message);
  return [messages](void* const* buffers) {
    const int32_t choice = *static_cast<const int32_t*>(buffers[0]);
    if (choice < 0 || choice >= std::ssize(messages)) fail(ErrorKind::Invalid, "the program failed with {}", choice);
    fail(ErrorKind::Invalid, "{}", messages[choice]);
  };
}

}  // namespace canter
