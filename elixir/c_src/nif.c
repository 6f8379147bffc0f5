// Devices, buffers and programs.
#include "nif.h"

#include <string.h>

enum { kMostRank = 64, kMostName = 64, kStackBytes = 64 << 20 };

ErlNifResourceType* buffer_type;
ErlNifResourceType* program_type;

ERL_NIF_TERM make_ok(ErlNifEnv* env, ERL_NIF_TERM value) {
  return enif_make_tuple2(env, enif_make_atom(env, "ok"), value);
}

ERL_NIF_TERM make_bytes(ErlNifEnv* env, const void* bytes, size_t size) {
  ErlNifBinary binary;
  if (!enif_alloc_binary(size, &binary)) return enif_make_atom(env, "exhausted");
  if (size > 0) memcpy(binary.data, bytes, size);
  return enif_make_binary(env, &binary);
}

static ERL_NIF_TERM make_text(ErlNifEnv* env, const char* text) { return make_bytes(env, text, strlen(text)); }

ERL_NIF_TERM make_failure(ErlNifEnv* env, int32_t kind, const char* message) {
  return enif_make_tuple3(env, enif_make_atom(env, "error"), enif_make_int(env, kind), make_text(env, message));
}

ERL_NIF_TERM make_error(ErlNifEnv* env, canter_error* error) {
  const ERL_NIF_TERM term = make_failure(env, canter_error_kind(error), canter_error_message(error));
  canter_error_free(error);
  return term;
}

ERL_NIF_TERM make_buffer(ErlNifEnv* env, canter_buffer* handle) {
  Buffer* buffer = enif_alloc_resource(buffer_type, sizeof *buffer);
  buffer->handle = handle;
  const ERL_NIF_TERM term = enif_make_resource(env, buffer);
  enif_release_resource(buffer);
  return term;
}

bool start_thread(pthread_t* thread, void* (*work)(void*), void* argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  const bool started = pthread_create(thread, &attributes, work, argument) == 0;
  pthread_attr_destroy(&attributes);
  return started;
}

// Waits for `work`, which returns a canter_error. Returns false if it fails, with the reason in `failure`.
static bool on_large_stack(ErlNifEnv* env, void* (*work)(void*), void* argument, ERL_NIF_TERM* failure) {
  pthread_t thread;
  if (!start_thread(&thread, work, argument)) {
    *failure = make_failure(env, CANTER_ERROR_EXHAUSTED, "cannot start a thread");
    return false;
  }
  void* error = NULL;
  pthread_join(thread, &error);
  if (error != NULL) *failure = make_error(env, error);
  return error == NULL;
}

static bool get_name(ErlNifEnv* env, ERL_NIF_TERM term, char name[kMostName]) {
  return enif_get_string(env, term, name, kMostName, ERL_NIF_LATIN1) > 0;
}

static void* find_devices(void* unused) {
  (void)unused;
  canter_device_at(0);
  return NULL;
}

static ERL_NIF_TERM devices(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]) {
  ERL_NIF_TERM failure;
  if (!on_large_stack(env, find_devices, NULL, &failure)) return failure;
  ERL_NIF_TERM list = enif_make_list(env, 0);
  const canter_device* device;
  for (size_t i = 0; (device = canter_device_at(i)) != NULL; ++i) {
    const ERL_NIF_TERM fields =
        enif_make_tuple5(env, make_text(env, device->name), make_text(env, device->model), make_text(env, device->kind),
                         enif_make_uint64(env, device->memory_bytes), make_text(env, device->problem));
    list = enif_make_list_cell(env, fields, list);
  }
  enif_make_reverse_list(env, list, &list);
  return make_ok(env, list);
}

typedef struct {
  char device[kMostName], name[kMostName];
  uint64_t value;
} Statistic;

static void* read_statistic(void* argument) {
  Statistic* job = argument;
  return canter_device_statistic(job->device, job->name, &job->value);
}

static ERL_NIF_TERM statistic(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]) {
  Statistic job;
  ERL_NIF_TERM failure;
  if (!get_name(env, args[0], job.device) || !get_name(env, args[1], job.name)) return enif_make_badarg(env);
  return on_large_stack(env, read_statistic, &job, &failure) ? make_ok(env, enif_make_uint64(env, job.value)) : failure;
}

// `shape` has room for kMostRank sizes, and `tensor` starts as zeros.
static bool get_type(ErlNifEnv* env, ERL_NIF_TERM dtype, ERL_NIF_TERM sizes, canter_tensor* tensor, int64_t* shape) {
  char name[kMostName];
  if (!get_name(env, dtype, name)) return false;
  while (canter_dtype_name(tensor->dtype) != NULL && strcmp(canter_dtype_name(tensor->dtype), name) != 0)
    ++tensor->dtype;
  for (ERL_NIF_TERM head; enif_get_list_cell(env, sizes, &head, &sizes); ++tensor->rank) {
    ErlNifSInt64 size;
    if (tensor->rank == kMostRank || !enif_get_int64(env, head, &size)) return false;
    shape[tensor->rank] = size;
  }
  tensor->shape = shape;
  return true;
}

static ERL_NIF_TERM upload(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]) {
  char device[kMostName];
  int64_t shape[kMostRank];
  canter_tensor tensor = {0};
  ErlNifBinary contents;
  if (!get_name(env, args[0], device) || !get_type(env, args[1], args[2], &tensor, shape) ||
      !enif_inspect_binary(env, args[3], &contents))
    return enif_make_badarg(env);
  if (contents.size != canter_tensor_bytes(&tensor))
    return make_failure(env, CANTER_ERROR_INVALID, "the binary does not have the size of its type and shape");
  tensor.data = contents.data;
  canter_buffer* buffer;
  canter_error* error = canter_buffer_create(device, &tensor, &buffer);
  return error != NULL ? make_error(env, error) : make_ok(env, make_buffer(env, buffer));
}

static ERL_NIF_TERM download(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]) {
  Buffer* buffer;
  ErlNifUInt64 most;
  if (!enif_get_resource(env, args[0], buffer_type, (void**)&buffer) || !enif_get_uint64(env, args[1], &most))
    return enif_make_badarg(env);
  const size_t whole = canter_tensor_bytes(canter_buffer_type(buffer->handle));
  ErlNifBinary contents;
  if (!enif_alloc_binary(most < whole ? most : whole, &contents))
    return make_failure(env, CANTER_ERROR_EXHAUSTED, "out of memory");
  canter_error* error = canter_buffer_read(buffer->handle, contents.data, contents.size);
  if (error == NULL) return make_ok(env, enif_make_binary(env, &contents));
  enif_release_binary(&contents);
  return make_error(env, error);
}

static ERL_NIF_TERM discard(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]) {
  Buffer* buffer;
  if (!enif_get_resource(env, args[0], buffer_type, (void**)&buffer)) return enif_make_badarg(env);
  return enif_make_atom(env, canter_buffer_discard(buffer->handle) ? "ok" : "already_deallocated");
}

typedef struct {
  ErlNifBinary source;
  char device[kMostName];
  Program program;
} Compilation;

static void* compile_main(void* argument) {
  Compilation* job = argument;
  const canter_option options[] = {{"device", job->device}, {"function", "main"}};
  canter_program* program;
  canter_error* error = canter_compile(job->source.data, job->source.size, options, 2, &program);
  if (error != NULL) return error;
  job->program.function = canter_program_function(program, 0);
  error = canter_instance_create(program, &job->program.instance);
  canter_program_free(program);
  return error;
}

static ERL_NIF_TERM compile(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]) {
  Compilation job;
  if (!enif_inspect_binary(env, args[0], &job.source) || !get_name(env, args[1], job.device))
    return enif_make_badarg(env);
  ERL_NIF_TERM term;
  if (!on_large_stack(env, compile_main, &job, &term)) return term;
  Program* program = enif_alloc_resource(program_type, sizeof *program);
  *program = job.program;
  term = enif_make_resource(env, program);
  enif_release_resource(program);
  return make_ok(env, term);
}

static void free_buffer(ErlNifEnv* env, void* buffer) { canter_buffer_free(((Buffer*)buffer)->handle); }

static void free_program(ErlNifEnv* env, void* program) { canter_instance_free(((Program*)program)->instance); }

static int load(ErlNifEnv* env, void** state, ERL_NIF_TERM argument) {
  const ErlNifResourceFlags flags = ERL_NIF_RT_CREATE | ERL_NIF_RT_TAKEOVER;
  buffer_type = enif_open_resource_type(env, NULL, "buffer", free_buffer, flags, NULL);
  program_type = enif_open_resource_type(env, NULL, "program", free_program, flags, NULL);
  return buffer_type != NULL && program_type != NULL && open_call_type(env) ? 0 : 1;
}

static int upgrade(ErlNifEnv* env, void** state, void** old_state, ERL_NIF_TERM argument) {
  return load(env, state, argument);
}

// Transfers take the schedulers for I/O, so that they go on while long calls hold all of the others.
static ErlNifFunc functions[] = {
    {"devices", 0, devices, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"statistic", 2, statistic, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"upload", 4, upload, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"download", 2, download, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"discard", 1, discard, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"compile", 2, compile, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"call", 2, call, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"start_call", 3, start_call, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"answer", 2, answer, 0},
};

ERL_NIF_INIT(Elixir.Canter.NIF, functions, load, NULL, upgrade, NULL)
