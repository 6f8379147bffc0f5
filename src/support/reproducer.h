// Reporting our own bugs.
#pragma once

#include <functional>
#include <string_view>

namespace canter {

// Runs `work`. If it fails by our fault, saves `program` in the temporary folder, and throws an Internal error that
// says where.
void with_reproducer(std::string_view program, const std::function<void()>& work);

}  // namespace canter
