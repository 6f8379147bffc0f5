// The one exception type. It is thrown inside Canter and becomes a value at every boundary (PJRT, the CLI).
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>
#include <utility>

namespace canter {

enum class ErrorKind : uint8_t {
  Invalid,      // The user's program or arguments break a rule.
  Unsupported,  // Valid, but Canter cannot do it.
  Exhausted,    // Out of memory, or past a documented limit.
  Cancelled,    // Interrupted by the user.
  Internal,     // Our own bug.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void fail_invariant(const char* invariant, const char* file, uint32_t line);

// Checks one of our own invariants, in every build. A broken one is an error, never an abort.
inline void expect(bool holds, const char* invariant, std::source_location place = std::source_location::current()) {
  if (!holds) fail_invariant(invariant, place.file_name(), place.line());
}

}  // namespace canter
