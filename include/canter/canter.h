// Canter's C API: load or compile a program, and call its functions on your own memory. See docs/deploy.md.
//
// libcanter_runtime has everything here but canter_compile(). libcanter has that too; link one of the two.
// Every function may be called from any thread.
#ifndef CANTER_CANTER_H
#define CANTER_CANTER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef _WIN32
#define CANTER_API __attribute__((visibility("default")))
#elif defined(CANTER_BUILDING)
#define CANTER_API __declspec(dllexport)
#else
#define CANTER_API
#endif

// The library's version, such as "0.1.0".
CANTER_API const char* canter_version(void);

// Errors. A function that can fail returns NULL on success, and otherwise an error that the caller frees.

typedef struct canter_error canter_error;

enum {
  CANTER_ERROR_INVALID = 1,      // A file, a program or an argument breaks a rule.
  CANTER_ERROR_UNSUPPORTED = 2,  // It is valid, but this release or this machine cannot run it.
  CANTER_ERROR_EXHAUSTED = 3,    // Out of memory, or past a documented limit.
  CANTER_ERROR_CANCELLED = 4,    // A call was stopped by SIGINT, or by canter_context_cancel().
  CANTER_ERROR_INTERNAL = 5,     // A bug in Canter.
};

CANTER_API int32_t canter_error_kind(const canter_error* error);
CANTER_API const char* canter_error_message(const canter_error* error);
CANTER_API void canter_error_free(canter_error* error);

// Tensors.

// clang-format off
enum {
  CANTER_BOOL,
  CANTER_I2, CANTER_I4, CANTER_I8, CANTER_I16, CANTER_I32, CANTER_I64,
  CANTER_U2, CANTER_U4, CANTER_U8, CANTER_U16, CANTER_U32, CANTER_U64,
  CANTER_F4E2M1FN, CANTER_F6E2M3FN, CANTER_F6E3M2FN,
  CANTER_F8E3M4, CANTER_F8E4M3, CANTER_F8E4M3FN, CANTER_F8E4M3FNUZ, CANTER_F8E4M3B11FNUZ, CANTER_F8E5M2,
  CANTER_F8E5M2FNUZ, CANTER_F8E8M0FNU,
  CANTER_F16, CANTER_BF16, CANTER_F32, CANTER_F64,
  CANTER_C64, CANTER_C128,
};
// clang-format on

// A dense, row-major array in the host's memory. It owns nothing: to wrap your memory, point `data` at it. Any address
// will do, though a multiple of 64 is fastest, and nothing outside the array is read or written.
// A bool is a byte that is 0 or 1. I4 and U4 are two to a byte, the even element in the low half. The other types of
// under 8 bits take a byte each; I2 is sign-extended, and the rest are zero-extended.
typedef struct canter_tensor {
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  void* data;
} canter_tensor;

// As MLIR spells it: "f32", "ui8", "complex<f64>". NULL if there is no such type.
CANTER_API const char* canter_dtype_name(int32_t dtype);
// The size of the tensor's data; 0 if its type or shape is not valid.
CANTER_API size_t canter_tensor_bytes(const canter_tensor* tensor);
// Points `data` at new, aligned, zeroed memory for the tensor's type and shape, which canter_tensor_free() releases.
CANTER_API canter_error* canter_tensor_allocate(canter_tensor* tensor);
CANTER_API void canter_tensor_free(canter_tensor* tensor);

// Devices.

typedef struct canter_device {
  const char* name;       // "cpu" or "vulkan:N". Where a device is asked for, "vulkan" is the same as "vulkan:0".
  const char* model;      // As its maker calls it.
  const char* kind;       // "CPU", "discrete GPU", "integrated GPU", "virtual GPU", "software" or "other".
  uint64_t memory_bytes;  // That this process may use.
  const char* problem;    // Why Canter cannot use it, or empty.
} canter_device;

// The CPU, and then the Vulkan devices from the best, if there is a driver. NULL once `index` is past the last. The
// struct lasts as long as the process, and later releases may add fields at its end.
CANTER_API const canter_device* canter_device_at(size_t index);

// Gives the present value of one of these:
//   "bytes_in_use"    In buffers and temporaries. The CPU counts only those of 64 KiB or more.
//   "bytes_held"      The same, with memory that is kept for later ones.
//   "bytes_uploaded"  Copied to the device from the host so far.
//   "threads"         Of the host, that share a kernel or a compilation.
CANTER_API canter_error* canter_device_statistic(const char* device, const char* name, uint64_t* value);

// Buffers: tensors that stay on a device. Their contents never change.

typedef struct canter_buffer canter_buffer;

// Copies a tensor to a device.
CANTER_API canter_error* canter_buffer_create(const char* device, const canter_tensor* from, canter_buffer** buffer);
// Its type and shape, with NULL for `data`. They belong to the buffer.
CANTER_API const canter_tensor* canter_buffer_type(const canter_buffer* buffer);
// Waits for the contents, and copies their first `bytes` out.
CANTER_API canter_error* canter_buffer_read(const canter_buffer* buffer, void* to, size_t bytes);
// Gives the memory back once the calls that use it have ended. Any later use of the contents is an error, so other
// threads may still hold the buffer. Returns 1, or 0 if they were gone already.
CANTER_API int32_t canter_buffer_discard(canter_buffer* buffer);
CANTER_API void canter_buffer_free(canter_buffer* buffer);

// Programs: code, constants and initial state. They never change.

typedef struct canter_program canter_program;

typedef struct canter_option {
  const char* key;
  const char* value;
} canter_option;

// Maps a .canter file, checks it, and picks the best variant that this machine can run. The file holds machine code:
// trust it as you would a shared library. The option "cpu" names the variant to take instead. With "device" as
// "vulkan" or "vulkan:N", code and state are on that GPU, and each call copies its tensors there and back.
CANTER_API canter_error* canter_load(const char* path, const canter_option* options, size_t option_count,
                                     canter_program** program);

// Compiles the public functions of a module of StableHLO text or bytecode, through the disk cache. Only in libcanter.
// Options: "device" (as above), "cpu" (an LLVM CPU name), "int8_activations" and "half_products" ("0" or "1"), and
// "function" and "shapes", which may be repeated and work like the flags of `canter compile`.
CANTER_API canter_error* canter_compile(const void* source, size_t size, const canter_option* options,
                                        size_t option_count, canter_program** program);

// Its instances, and their functions and variables, stay usable.
CANTER_API void canter_program_free(canter_program* program);

// The next two structs belong to the program, and the `data` of their tensors is NULL. Later releases may add fields at
// their ends.

// An entry point. One that was compiled for several sizes is several functions with one name. One that was
// compiled for ranges of sizes has -1 in its shapes for each that varies; see canter_result_shape().
typedef struct canter_function {
  const char* name;
  size_t parameter_count;
  const canter_tensor* parameters;
  const char* const* parameter_names;  // A name may be empty.
  size_t result_count;
  const canter_tensor* results;
  // For each result, -1 or a donated parameter. Give both the same memory, and it is updated in place with no copy.
  const int32_t* result_aliases;
  const char* structure;  // How Python nests the parameters and results, as JSON. It may be empty.
  const char* signature;  // For people: "main(x: [n]x3xf32) -> (?xf32) for n=1..512".
} canter_function;

// A named piece of state, which functions use without being passed it.
typedef struct canter_variable {
  const char* name;
  canter_tensor tensor;
  int32_t is_mutable;
} canter_variable;

// Each returns NULL once `index` is past the last.
CANTER_API const canter_function* canter_program_function(const canter_program* program, size_t index);
CANTER_API const canter_variable* canter_program_variable(const canter_program* program, size_t index);

// Finds the function of this name that takes the types and shapes of `arguments`; if that is NULL, the first.
CANTER_API canter_error* canter_program_find(const canter_program* program, const char* name,
                                             const canter_tensor* arguments, size_t argument_count,
                                             const canter_function** function);

// Writes the sizes that a result has when the function is called with `arguments`, whose `data` is not read. `shape`
// has room for the result's rank. It is an error if the function does not take such arguments.
CANTER_API canter_error* canter_result_shape(const canter_function* function, const canter_tensor* arguments,
                                             size_t argument_count, size_t result, int64_t* shape);

// Instances: a program with mutable state of its own. Different instances run at the same time. On one instance, a
// call that changes the state waits for the other calls that use it.

typedef struct canter_instance canter_instance;

CANTER_API canter_error* canter_instance_create(const canter_program* program, canter_instance** instance);
CANTER_API void canter_instance_free(canter_instance* instance);

// Runs a function of the instance's program, and returns when it has written the `data` of `results`. Results may
// overlap arguments, at the cost of a copy, but not each other. A call that is refused changes nothing.
CANTER_API canter_error* canter_call(canter_instance* instance, const canter_function* function,
                                     const canter_tensor* arguments, size_t argument_count,
                                     const canter_tensor* results, size_t result_count);

// A context lets a call reach its caller, and the caller stop it.
typedef struct canter_context canter_context;

// Does the op `stablehlo.custom_call @canter.call_host`, on the thread that made the call. `config` is the op's
// backend_config string, and the op needs `has_side_effect = true` to keep its place. A complex tensor comes as a real
// one with a last dimension of 2, and I4 and U4 as I8 and U8. It returns NULL once it has written the results, or else
// a message, which ends the call and is copied at once. It may make calls of its own, but none that must wait for the
// one that it is in.
typedef const char* (*canter_callback)(void* user, const char* config, const canter_tensor* arguments,
                                       size_t argument_count, const canter_tensor* results, size_t result_count);

// `callback` may be NULL.
CANTER_API canter_error* canter_context_create(canter_callback callback, void* user, canter_context** context);
// Its calls, now and later, end with CANTER_ERROR_CANCELLED at their next kernel or trip of a loop.
CANTER_API void canter_context_cancel(canter_context* context);
CANTER_API void canter_context_free(canter_context* context);

// canter_call() on buffers of the program's device, for a function whose sizes are fixed. It makes a buffer for each
// result. On a GPU it may return before the work is done, and a failure after that is reported by a read.
// `context` may be NULL, and so may `donated`, which has a flag for each argument. A call that is not refused discards
// the donated ones, and a result whose alias is among them takes over its memory.
CANTER_API canter_error* canter_call_buffers(canter_instance* instance, const canter_function* function,
                                             canter_context* context, canter_buffer* const* arguments,
                                             const uint8_t* donated, size_t argument_count, canter_buffer** results,
                                             size_t result_count);

// Copy a variable's value out, or in. Only a mutable one can be written.
CANTER_API canter_error* canter_instance_read(canter_instance* instance, const char* name, const canter_tensor* to);
CANTER_API canter_error* canter_instance_write(canter_instance* instance, const char* name, const canter_tensor* from);

// Every mutable variable, to or from a safetensors file. Each does all of it or nothing.
CANTER_API canter_error* canter_instance_save(canter_instance* instance, const char* path);
CANTER_API canter_error* canter_instance_restore(canter_instance* instance, const char* path);

#ifdef __cplusplus
}
#endif

#endif
