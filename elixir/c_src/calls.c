// Calls. Each watches the process that made it, and is cancelled if that dies.
//
// One with callbacks runs on a thread of its own, and sends each to the process to answer. On a dirty scheduler it
// would hold that while it waited, and a few callbacks that used Canter themselves would find none free.
#include <stdlib.h>
#include <string.h>

#include "nif.h"

typedef struct {
  Program* program;
  canter_context* context;
  ErlNifPid caller;
  unsigned argument_count;
  canter_buffer** buffers;  // The arguments, and then the results.

  // The rest is for a call on its own thread.
  ErlNifEnv* kept;  // Holds the tag, the program and the arguments.
  ERL_NIF_TERM tag;
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  bool is_abandoned;
  ErlNifEnv* answer_env;  // Null until the callback is answered.
  ERL_NIF_TERM answer;
} Call;

static ErlNifResourceType* call_type;

static void free_call(ErlNifEnv* env, void* resource) {
  Call* call = resource;
  canter_context_free(call->context);
  free(call->buffers);
  if (call->answer_env != NULL) enif_free_env(call->answer_env);
  pthread_cond_destroy(&call->changed);
  pthread_mutex_destroy(&call->mutex);
}

static void abandon(ErlNifEnv* env, void* resource, ErlNifPid* process, ErlNifMonitor* monitor) {
  Call* call = resource;
  canter_context_cancel(call->context);
  pthread_mutex_lock(&call->mutex);
  call->is_abandoned = true;
  pthread_cond_signal(&call->changed);
  pthread_mutex_unlock(&call->mutex);
}

bool open_call_type(ErlNifEnv* env) {
  const ErlNifResourceTypeInit callbacks = {.dtor = free_call, .down = abandon};
  call_type = enif_open_resource_type_x(env, "call", &callbacks, ERL_NIF_RT_CREATE | ERL_NIF_RT_TAKEOVER, NULL);
  return call_type != NULL;
}

// Sends {tag, kind, value}, and frees `env`, which the value belongs to.
static void tell_caller(Call* call, ErlNifEnv* env, const char* kind, ERL_NIF_TERM value) {
  enif_send(NULL, &call->caller, env,
            enif_make_tuple3(env, enif_make_copy(env, call->tag), enif_make_atom(env, kind), value));
  enif_free_env(env);
}

static bool copy_results(ErlNifEnv* env, ERL_NIF_TERM list, const canter_tensor* results, size_t count) {
  ERL_NIF_TERM head;
  ErlNifBinary contents;
  for (size_t i = 0; i < count; ++i) {
    if (!enif_get_list_cell(env, list, &head, &list) || !enif_inspect_binary(env, head, &contents) ||
        contents.size != canter_tensor_bytes(&results[i]))
      return false;
    memcpy(results[i].data, contents.data, contents.size);
  }
  return enif_is_empty_list(env, list);
}

static const char* ask_caller(void* user, const char* config, const canter_tensor* arguments, size_t argument_count,
                              const canter_tensor* results, size_t result_count) {
  Call* call = user;
  ErlNifEnv* env = enif_alloc_env();
  ERL_NIF_TERM list = enif_make_list(env, 0);
  for (size_t i = argument_count; i-- > 0;)
    list = enif_make_list_cell(env, make_bytes(env, arguments[i].data, canter_tensor_bytes(&arguments[i])), list);
  tell_caller(call, env, "callback", enif_make_tuple2(env, make_bytes(env, config, strlen(config)), list));

  pthread_mutex_lock(&call->mutex);
  while (call->answer_env == NULL && !call->is_abandoned) pthread_cond_wait(&call->changed, &call->mutex);
  env = call->answer_env;
  const ERL_NIF_TERM answer = call->answer;
  call->answer_env = NULL;
  pthread_mutex_unlock(&call->mutex);
  if (env == NULL) return "its process has died";
  const bool fits = copy_results(env, answer, results, result_count);
  enif_free_env(env);
  return fits ? NULL : "it did not return a binary of the right size for each result";
}

// Null if the terms are no program and list of buffers. They must live until the call has run.
static Call* new_call(ErlNifEnv* env, ERL_NIF_TERM program_term, ERL_NIF_TERM arguments, canter_callback callback) {
  Program* program;
  unsigned count;
  if (!enif_get_resource(env, program_term, program_type, (void**)&program) ||
      !enif_get_list_length(env, arguments, &count))
    return NULL;
  Call* call = enif_alloc_resource(call_type, sizeof *call);
  *call = (Call){.program = program,
                 .argument_count = count,
                 .buffers = calloc(count + program->function->result_count + 1, sizeof(canter_buffer*)),
                 .mutex = PTHREAD_MUTEX_INITIALIZER,
                 .changed = PTHREAD_COND_INITIALIZER};
  canter_error_free(canter_context_create(callback, call, &call->context));
  bool is_whole = call->buffers != NULL && call->context != NULL;
  ERL_NIF_TERM head;
  for (unsigned i = 0; is_whole && enif_get_list_cell(env, arguments, &head, &arguments); ++i) {
    Buffer* buffer;
    is_whole = enif_get_resource(env, head, buffer_type, (void**)&buffer);
    if (is_whole) call->buffers[i] = buffer->handle;
  }
  if (!is_whole) {
    enif_release_resource(call);
    return NULL;
  }
  if (enif_monitor_process(env, call, enif_self(env, &call->caller), NULL) != 0) abandon(env, call, NULL, NULL);
  return call;
}

static ERL_NIF_TERM run(ErlNifEnv* env, Call* call) {
  const canter_function* function = call->program->function;
  canter_buffer** results = call->buffers + call->argument_count;
  canter_error* error = canter_call_buffers(call->program->instance, function, call->context, call->buffers, NULL,
                                            call->argument_count, results, function->result_count);
  if (error != NULL) return make_error(env, error);
  ERL_NIF_TERM list = enif_make_list(env, 0);
  for (size_t i = function->result_count; i-- > 0;) list = enif_make_list_cell(env, make_buffer(env, results[i]), list);
  return make_ok(env, list);
}

ERL_NIF_TERM call(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]) {
  Call* call = new_call(env, args[0], args[1], NULL);
  if (call == NULL) return enif_make_badarg(env);
  const ERL_NIF_TERM outcome = run(env, call);
  enif_release_resource(call);
  return outcome;
}

static void finish(Call* call) {
  enif_free_env(call->kept);
  enif_release_resource(call);
}

static void* run_and_report(void* resource) {
  ErlNifEnv* env = enif_alloc_env();
  tell_caller(resource, env, "done", run(env, resource));
  finish(resource);
  return NULL;
}

ERL_NIF_TERM start_call(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]) {
  Call* call = new_call(env, args[0], args[1], ask_caller);
  if (call == NULL) return enif_make_badarg(env);
  call->kept = enif_alloc_env();
  enif_make_copy(call->kept, enif_make_tuple2(env, args[0], args[1]));
  call->tag = enif_make_copy(call->kept, args[2]);
  const ERL_NIF_TERM handle = enif_make_resource(env, call);
  pthread_t thread;
  if (!start_thread(&thread, run_and_report, call)) {
    finish(call);
    return make_failure(env, CANTER_ERROR_EXHAUSTED, "cannot start a thread");
  }
  pthread_detach(thread);
  return make_ok(env, handle);
}

ERL_NIF_TERM answer(ErlNifEnv* env, int count, const ERL_NIF_TERM args[]) {
  Call* call;
  if (!enif_get_resource(env, args[0], call_type, (void**)&call)) return enif_make_badarg(env);
  pthread_mutex_lock(&call->mutex);
  if (call->answer_env == NULL) {
    call->answer_env = enif_alloc_env();
    call->answer = enif_make_copy(call->answer_env, args[1]);
    pthread_cond_signal(&call->changed);
  }
  pthread_mutex_unlock(&call->mutex);
  return enif_make_atom(env, "ok");
}
