#pragma once

namespace canter::cpu::x86 {

// Thrown for one of the few things that are left to LLVM.
struct Declined {
  const char* reason;
};

[[noreturn]] inline void decline(const char* reason) { throw Declined{reason}; }

}  // namespace canter::cpu::x86
