#include "support/settings.h"

#include <cstdlib>

#include "support/error.h"
#include "support/os/process.h"

namespace canter {

std::string text_setting(const char* name) { return os::environment_variable(name); }

std::optional<int64_t> integer_setting(const char* name, int64_t least, int64_t most) {
  const std::string text = text_setting(name);
  if (text.empty()) return std::nullopt;
  char* end = nullptr;
  const int64_t value = std::strtoll(text.c_str(), &end, 10);
  if (*end != 0 || value < least || value > most) {
    fail(ErrorKind::Invalid, "{} is '{}'; it must be a whole number from {} to {}", name, text, least, most);
  }
  return value;
}

}  // namespace canter
