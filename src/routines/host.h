// What the program that embeds Canter lends to compiled code: FFI handlers and its own functions.
#pragma once

#include <cstdint>

#include "runtime/routine.h"

namespace canter {

struct Host {
  // Sets those of `stages` (instantiate, prepare, initialize, execute) that the XLA FFI target `name` has.
  void (*find_handler)(const char* name, void** stages) = nullptr;
  // Runs callback `id` on a step's buffers. If it fails, it calls `report(context, message)`.
  void (*call_back)(int64_t id, void* const* buffers, void (*report)(void* context, const char* message),
                    void* context) = nullptr;
};

// Set once, before any program is loaded.
Host& host();

// "canter.callback", whose config is the callback's id in decimal.
Routine prepare_callback(const Step& step);

}  // namespace canter
