#pragma once

#include <string>

namespace canter {

// The version, and the hash that the linker gave the file that holds this code.
std::string build_id();

}  // namespace canter
