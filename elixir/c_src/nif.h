// What the parts of the NIF share. runtime/canter/nif.ex gives each function's arguments and results.
#pragma once

#include <canter/canter.h>
#include <erl_nif.h>
#include <pthread.h>
#include <stdbool.h>

typedef struct {
  canter_buffer* handle;
} Buffer;

typedef struct {
  canter_instance* instance;
  const canter_function* function;
} Program;

extern ErlNifResourceType* buffer_type;
extern ErlNifResourceType* program_type;

// Takes over the buffer, which is then freed when the term is collected.
ERL_NIF_TERM make_buffer(ErlNifEnv* env, canter_buffer* handle);
// Frees the error.
ERL_NIF_TERM make_error(ErlNifEnv* env, canter_error* error);
ERL_NIF_TERM make_failure(ErlNifEnv* env, int32_t kind, const char* message);
ERL_NIF_TERM make_ok(ErlNifEnv* env, ERL_NIF_TERM value);
// A binary, or :exhausted if there is no memory for one.
ERL_NIF_TERM make_bytes(ErlNifEnv* env, const void* bytes, size_t size);

// A scheduler's stack is a few hundred kilobytes, which is too small for a compiler or for loading a driver.
bool start_thread(pthread_t* thread, void* (*work)(void*), void* argument);

// calls.c
bool open_call_type(ErlNifEnv* env);
ERL_NIF_TERM call(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]);
ERL_NIF_TERM start_call(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]);
ERL_NIF_TERM answer(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]);
