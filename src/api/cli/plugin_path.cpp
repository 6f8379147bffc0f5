#include <cstdio>

#include "api/cli/commands.h"
#include "support/os/files.h"
#include "support/os/library.h"

namespace canter::cli {

// The plugin is the library that this code is in.
int print_plugin_path() {
  std::puts(os::to_text(os::own_library_path()).c_str());
  return 0;
}

}  // namespace canter::cli
