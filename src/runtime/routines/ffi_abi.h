// The layouts of XLA's foreign function interface, version 0.3, as far as a caller needs them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace canter::ffi {

// Ours, and opaque to handlers.
struct Failure;
struct Future;
struct Context;

struct Header {
  size_t struct_size;
  void* extension;
};

struct Buffer {
  Header header = {sizeof(Buffer), nullptr};
  int dtype = 0;
  void* data = nullptr;
  int64_t rank = 0;
  const int64_t* sizes = nullptr;
};

constexpr int kBufferKind = 1;

struct Buffers {
  Header header = {sizeof(Buffers), nullptr};
  int64_t size = 0;
  const int* kinds = nullptr;
  Buffer* const* buffers = nullptr;
};

struct Text {
  const char* data;
  size_t size;
};

struct Scalar {
  int dtype;
  const void* data;
};

struct Array {
  int dtype;
  size_t size;
  const void* data;
};

enum class EntryKind : int { Array = 1, Dictionary, Scalar, Text };

struct Dictionary {
  Header header = {sizeof(Dictionary), nullptr};
  int64_t size = 0;
  const EntryKind* kinds = nullptr;
  const Text* const* names = nullptr;
  const void* const* values = nullptr;
};

struct CreateFailureArgs : Header {
  const char* message;
  int code;
};

struct FailureArgs : Header {
  Failure* failure;
  const char* message;  // Only when asking for it.
};

struct FutureArgs : Header {
  Future* future;
  Failure* failure;  // Only when setting one.
};

template <typename Field>
struct ContextArgs : Header {
  Context* context;
  Field field;
};

struct Task {
  void (*run)(void* data);
  void* data;
};

struct Api {
  using Unsupported = Failure* (*)(void*);

  Header header;
  Header version_header;
  int major_version;
  int minor_version;
  const void* internal;
  Failure* (*create_failure)(CreateFailureArgs*);
  void (*failure_message)(FailureArgs*);
  void (*destroy_failure)(FailureArgs*);
  Unsupported register_handler, stream, register_type, user_data, set_state, get_state, allocate, free;
  Failure* (*schedule)(ContextArgs<Task>*);
  Failure* (*thread_count)(ContextArgs<int64_t*>*);
  Failure* (*create_future)(FutureArgs*);
  Failure* (*complete_future)(FutureArgs*);
  Failure* (*fail_future)(FutureArgs*);
  Unsupported run_id;
  Failure* (*device_ordinal)(ContextArgs<int32_t>*);
};

constexpr int kExecuteStage = 3;

struct CallFrame {
  Header header = {offsetof(CallFrame, future), nullptr};  // Handlers insist on exactly this size.
  const Api* api = nullptr;
  Context* context = nullptr;
  int stage = kExecuteStage;
  Buffers operands;
  Buffers results;
  Dictionary attributes;
  Future* future = nullptr;
};

using Handler = Failure* (*)(CallFrame*);

}  // namespace canter::ffi
