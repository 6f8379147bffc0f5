#include "support/os/library.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include "support/error.h"

namespace canter::os {

void* open_library(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); }

void* find_symbol(void* library, const std::string& name) { return dlsym(library, name.c_str()); }

std::string library_error() {
  const char* text = dlerror();
  return text != nullptr ? text : "no reason was given";
}

void* find_open_library(const std::string& name) { return dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD); }

void* open_math_library() { return dlopen(LIBM_SO, RTLD_LAZY); }

std::filesystem::path own_library_path() {
  Dl_info own{};
  expect(dladdr(reinterpret_cast<void*>(&own_library_path), &own) != 0, "the system knows where this code is from");
  return std::filesystem::weakly_canonical(own.dli_fname);
}

}  // namespace canter::os
