// Checking that something fails, and how.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string_view>

#include "support/error.h"

namespace canter {

// Whether `work` throws an Error of this kind whose message contains `text`.
testing::AssertionResult fails_with(ErrorKind kind, std::string_view text, const std::function<void()>& work);

}  // namespace canter
