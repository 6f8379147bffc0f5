// The floating-point mode of the calling thread.
#pragma once

#include <cstdint>

namespace canter::runtime {

// Gives generated code IEEE arithmetic, denormals included, whatever another library has set on this thread.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if ((saved_ & kModeBits) != 0) write(saved_ & ~kModeBits);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if ((saved_ & kModeBits) != 0) write(saved_);
  }

 private:
#ifdef __x86_64__
  static constexpr uint64_t kModeBits = 0xE040;  // Flush to zero, rounding, denormals are zero.
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#else
  static constexpr uint64_t kModeBits = 0x3C80000;  // Default NaN, flush to zero, rounding.
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

  uint64_t saved_ = read();
};

}  // namespace canter::runtime
