// Shared libraries. One that has been opened stays open.
#pragma once

#include <filesystem>
#include <string>

namespace canter::os {

// Each of these two returns null on failure, and library_error() then says why.
void* open_library(const std::string& name);
void* find_symbol(void* library, const std::string& name);
std::string library_error();

// A library that the process has already opened, or null.
void* find_open_library(const std::string& name);

// A function of the C math library, such as "sinf", in the calling convention of generated code. Null if there is none.
void* find_math_function(const std::string& name);

// The file that holds this code.
std::filesystem::path own_library_path();

}  // namespace canter::os
