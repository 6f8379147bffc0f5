#include "testing/errors.h"

namespace canter {

testing::AssertionResult fails_with(ErrorKind kind, std::string_view text, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string_view(error.what()).find(text) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "it threw kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "it did not throw";
}

}  // namespace canter
