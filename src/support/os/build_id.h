#pragma once

#include <string>

namespace canter::os {

// The hash that the linker gave the file that holds this code.
std::string build_id();

}  // namespace canter::os
