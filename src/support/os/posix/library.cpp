#include "support/os/library.h"

#include <dlfcn.h>

#include "support/error.h"
#include "support/os/system.h"

namespace canter::os {

void* open_library(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); }

void* find_symbol(void* library, const std::string& name) { return dlsym(library, name.c_str()); }

std::string library_error() {
  const char* text = dlerror();
  return text != nullptr ? text : "no reason was given";
}

void* find_open_library(const std::string& name) { return dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD); }

void* find_math_function(const std::string& name) {
  static void* const library = dlopen(kSystem == kMacOs ? "/usr/lib/libSystem.B.dylib" : "libm.so.6", RTLD_LAZY);
  return library != nullptr ? find_symbol(library, name) : nullptr;
}

std::filesystem::path own_library_path() {
  Dl_info own{};
  expect(dladdr(reinterpret_cast<void*>(&own_library_path), &own) != 0, "the system knows where this code is from");
  return std::filesystem::weakly_canonical(own.dli_fname);
}

}  // namespace canter::os
