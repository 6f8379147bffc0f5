#include "api/c/buffer.h"
#include "api/c/handles.h"

using namespace canter::capi;

canter_error* canter_instance_create(const canter_program* program, canter_instance** instance) {
  return guarded([&] {
    *required(instance, "instance") = nullptr;
    *instance = new canter_instance(required(program, "program")->model);
  });
}

void canter_instance_free(canter_instance* instance) { delete instance; }

canter_error* canter_call(canter_instance* instance, const canter_function* function, const canter_tensor* arguments,
                          size_t argument_count, const canter_tensor* results, size_t result_count) {
  return guarded([&] {
    const canter::bundle::Function& callee = required(instance, "instance")->model().own(function);
    instance->call(callee, list(arguments, argument_count, "arguments"), list(results, result_count, "results"));
  });
}

canter_error* canter_instance_read(canter_instance* instance, const char* name, const canter_tensor* to) {
  return guarded([&] { required(instance, "instance")->read(required(name, "name"), *required(to, "to")); });
}

canter_error* canter_instance_write(canter_instance* instance, const char* name, const canter_tensor* from) {
  return guarded([&] { required(instance, "instance")->write(required(name, "name"), *required(from, "from")); });
}

canter_error* canter_instance_save(canter_instance* instance, const char* path) {
  return guarded([&] { required(instance, "instance")->save(required(path, "path")); });
}

canter_error* canter_instance_restore(canter_instance* instance, const char* path) {
  return guarded([&] { required(instance, "instance")->restore(required(path, "path")); });
}

// The rest is for python/canter/_native.py alone.

// canter_call() for a caller that knows the run-time lengths, in the order of their names. `tensors` are the arguments
// and then the results, and only their addresses are read.
extern "C" CANTER_API canter_error* canter_private_call(canter_instance* instance, const canter_function* function,
                                                        const int64_t* lengths, size_t length_count,
                                                        const canter_tensor* tensors) {
  return guarded([&] {
    const canter::bundle::Function& callee = required(instance, "instance")->model().own(function);
    const auto all = list(tensors, callee.parameter_count + callee.result_count, "tensors");
    const auto values = list(lengths, length_count, "lengths");
    instance->call_unchecked(callee.choose(canter::Ints(values.begin(), values.end())),
                             all.first(callee.parameter_count), all.last(callee.result_count));
  });
}

// An instance whose variables, in the program's order, are these buffers, so that several programs can use one copy of
// a weight. It writes to those of the mutable ones.
extern "C" CANTER_API canter_error* canter_private_instance_create(const canter_program* program,
                                                                   const canter_buffer* const* buffers, size_t count,
                                                                   canter_instance** instance) {
  return guarded([&] {
    *required(instance, "instance") = nullptr;
    std::vector<canter_buffer::Memory> memory;
    for (const auto* buffer : list(buffers, count, "buffers")) memory.push_back(required(buffer, "buffer")->memory());
    *instance = new canter_instance(required(program, "program")->model, memory);
  });
}
