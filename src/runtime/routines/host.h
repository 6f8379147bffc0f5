// What the program that embeds Canter lends to compiled code: FFI handlers and its own functions.
#pragma once

#include <cstdint>
#include <functional>

#include "abi/program.h"

namespace canter {

struct Host {
  // The XLA FFI handler for the target `name`, or null.
  void* (*find_handler)(const char* name) = nullptr;
  // Runs callback `id` on a step's buffers. If it fails, it calls `report(context, message)`.
  void (*call_back)(int64_t id, void* const* buffers, void (*report)(void* context, const char* message),
                    void* context) = nullptr;
};

// Set once, before any program is loaded.
Host& host();

// While it lives, `handler` does the kCallHost steps of this thread's runs. It may be empty.
class HostCallScope {
 public:
  using Handler = std::function<void(const RoutineStep& step, void* const* buffers)>;

  explicit HostCallScope(const Handler& handler);
  HostCallScope(const HostCallScope&) = delete;
  HostCallScope& operator=(const HostCallScope&) = delete;
  ~HostCallScope();

 private:
  const Handler* outer_;
};

}  // namespace canter
