// The Windows API, and its text and errors in UTF-8.
#pragma once

#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

#include <string>
#include <string_view>

namespace canter::os {

std::wstring widen(std::string_view text);
std::string narrow(std::wstring_view text);

// What GetLastError() means.
std::string last_error();

// A file's handle that leaves others free to read, write, rename and remove it, as on POSIX systems.
HANDLE open_shared(const std::string& path, DWORD access, DWORD disposition);

}  // namespace canter::os
