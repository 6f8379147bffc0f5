// The operating systems that Canter is built for, by their names in .canter files.
#pragma once

#include <string_view>

namespace canter::os {

constexpr std::string_view kLinux = "linux";
constexpr std::string_view kMacOs = "macos";
constexpr std::string_view kWindows = "windows";

#ifdef _WIN32
constexpr std::string_view kSystem = kWindows;
#elif defined(__APPLE__)
constexpr std::string_view kSystem = kMacOs;
#else
constexpr std::string_view kSystem = kLinux;
#endif

}  // namespace canter::os
