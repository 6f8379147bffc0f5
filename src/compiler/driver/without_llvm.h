// What a build without LLVM has in place of the CPU's back end.
#pragma once

#include <string>
#include <vector>

#include "abi/program.h"
#include "compiler/plan/plan.h"
#include "compiler/target/target.h"
#include "support/error.h"

namespace canter::cpu {

[[noreturn]] inline void refuse() {
  fail(ErrorKind::Unsupported,
       "this build of Canter has no LLVM, so it cannot compile for the CPU. Use the Vulkan device (--device vulkan, or "
       "JAX_PLATFORMS=canter_vulkan), or run a .canter file that was compiled on Linux");
}

inline Target cpu_target(const std::string& /*name*/) { refuse(); }
inline std::vector<std::string> enabled_features(const Target& /*target*/) { refuse(); }
inline void build_program(const plan::Plan& /*plan*/, const Target& /*target*/, Dump& /*dump*/, Program& /*program*/) {
  refuse();
}
inline void warm_up(const Target& /*target*/) { refuse(); }

}  // namespace canter::cpu
