// What the C API's opaque pointers point at, and how its functions turn exceptions into errors.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "canter/canter.h"
#include "runtime/model/instance.h"
#include "support/error.h"

struct canter_error {
  canter::ErrorKind kind;
  std::string message;
};

struct canter_program {
  std::shared_ptr<const canter::bundle::Model> model;
};

struct canter_instance : canter::bundle::Instance {
  using Instance::Instance;
};

namespace canter::capi {

// The exception that is being handled, as an error.
canter_error* current_error() noexcept;

template <typename Work>
canter_error* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

// Returns the pointer, or throws that the parameter `name` is null.
template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorKind::Invalid, "'{}' is null", name);
  return pointer;
}

template <typename T>
std::span<const T> list(const T* items, size_t count, const char* name) {
  return {count == 0 ? items : required(items, name), count};
}

// The keys and values.
std::vector<std::pair<std::string, std::string>> read_options(const canter_option* options, size_t count);

}  // namespace canter::capi
