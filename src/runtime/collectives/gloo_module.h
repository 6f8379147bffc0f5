// The interface of libcanter_gloo.so, which holds all that touches Gloo, so that nothing else needs it installed.
// The two sides have different copies of the C++ library, so only plain data crosses, and no exception.
#pragma once

#include <cstddef>
#include <cstdint>

namespace canter::gloo_module {

struct Message {
  int process = 0;
  bool is_sent = false;
  uint64_t tag = 0;  // Messages between two processes match by it, in order.
  void* data = nullptr;
  size_t size = 0;
};

// Takes bytes that live only for the call.
struct Receiver {
  void* context;
  void (*receive)(void* context, const char* bytes, size_t size);
};

// Where processes leave their addresses. Each returns false on failure.
struct Store {
  void* context;
  bool (*put)(void* context, const char* key, const char* value, size_t size);
  bool (*get)(void* context, const char* key, Receiver value);
};

struct Network;

// Those that take `error` give it a message if they fail.
struct Functions {
  Network* (*open)(const char* address, int process, int64_t timeout_ms, Store store, Receiver error);
  void (*close)(Network* network);
  void (*connect)(Network* network, int process, Receiver error);
  void (*exchange)(Network* network, const Message* messages, size_t count, void (*meanwhile)(void*), void* context,
                   Receiver error);
  void (*abandon)(Network* network);
};

// The name of a `const Functions*()`.
constexpr const char* kEntryPoint = "canter_gloo_functions";

}  // namespace canter::gloo_module
