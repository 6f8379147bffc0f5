#include "runtime/routines/lapack/library.h"

#include <vector>

#include "support/error.h"
#include "support/os/library.h"
#include "support/os/system.h"
#include "support/settings.h"

namespace canter::lapack {
namespace {

struct Library {
  std::string name;
  void* handle;
};

std::vector<const char*> usual_names() {
  if (os::kSystem == os::kMacOs) return {"/System/Library/Frameworks/Accelerate.framework/Accelerate"};
  if (os::kSystem == os::kWindows) return {"libopenblas.dll", "openblas.dll", "liblapack.dll"};
  return {"libopenblas.so.0", "libflexiblas.so.3", "liblapack.so.3"};
}

Library open_library() {
  if (const std::string chosen = text_setting("CANTER_LAPACK"); !chosen.empty()) {
    if (void* handle = os::open_library(chosen)) return {chosen, handle};
    fail(ErrorKind::Unsupported, "LAPACK is missing: CANTER_LAPACK names {}", os::library_error());
  }
  for (const char* name : usual_names()) {
    if (void* handle = os::open_library(name)) return {name, handle};
  }
  fail(ErrorKind::Unsupported,
       "LAPACK is missing: install OpenBLAS (on Debian, libopenblas0), or set CANTER_LAPACK to a library's path");
}

// After a failure, the next call tries again.
const Library& library() {
  static const auto& opened = *new Library(open_library());
  return opened;
}

// PyTorch carries the parts of LAPACK that it uses. They give eager PyTorch's results, at its speed.
void* find_in_pytorch(const std::string& symbol) {
  void* handle = text_setting("CANTER_LAPACK").empty() ? os::find_open_library("libtorch_cpu.so") : nullptr;
  return handle != nullptr ? os::find_symbol(handle, symbol) : nullptr;
}

}  // namespace

std::string library_name() { return library().name; }

void* find_function(const std::string& name) {
  if (void* function = find_in_pytorch(name + "_")) return function;
  void* function = os::find_symbol(library().handle, name + "_");
  if (function == nullptr) fail(ErrorKind::Unsupported, "the LAPACK in {} has no {}", library().name, name);
  return function;
}

}  // namespace canter::lapack
