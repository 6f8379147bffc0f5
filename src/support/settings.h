// Environment variables. docs/runtime.md lists them all.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace canter {

// A variable's text, which is empty if it is unset.
std::string text_setting(const char* name);

// A variable's whole number, or nothing if it is unset or empty. Throws if it is not in [least, most].
std::optional<int64_t> integer_setting(const char* name, int64_t least, int64_t most);

inline bool flag_setting(const char* name) { return integer_setting(name, 0, 1) == 1; }

}  // namespace canter
