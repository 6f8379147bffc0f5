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

#define CANTER_API __attribute__((visibility("default")))

// The library's version, such as "0.1.0".
CANTER_API const char* canter_version(void);

// Errors. A function that can fail returns NULL on success, and otherwise an error that the caller frees.

typedef struct canter_error canter_error;

enum {
  CANTER_ERROR_INVALID = 1,      // A file, a program or an argument breaks a rule.
  CANTER_ERROR_UNSUPPORTED = 2,  // It is valid, but this release or this machine cannot run it.
  CANTER_ERROR_EXHAUSTED = 3,    // Out of memory, or past a documented limit.
  CANTER_ERROR_CANCELLED = 4,    // A loop was stopped by SIGINT.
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
