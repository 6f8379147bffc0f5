#include "support/error.h"

#include <string_view>

namespace canter {

void fail_invariant(const char* invariant, const char* file, uint32_t line) {
  const std::string_view path = file;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  fail(ErrorKind::Internal, "expected that {} ({}:{})", invariant, name, line);
}

}  // namespace canter
