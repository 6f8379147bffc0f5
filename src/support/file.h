// Whole files.
#pragma once

#include <string>
#include <string_view>

namespace canter {

std::string read_file(const std::string& path);
std::string read_standard_input();

// Leaves `path` holding all of `contents`, or throws and leaves it as it was. Devices and pipes are written in place.
void write_file(const std::string& path, std::string_view contents);

}  // namespace canter
