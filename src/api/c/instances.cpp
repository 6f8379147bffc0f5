#include "api/c/handles.h"
#include "runtime/cpu/device.h"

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

// It lets several programs use one copy of a weight on a device.
struct canter_private_buffer {
  std::shared_ptr<canter::runtime::Buffer> memory;
};

// Copies `contents`, which are as many bytes as the variable `name` takes, to the program's device. The CPU
// only borrows those of a constant.
extern "C" CANTER_API canter_error* canter_private_buffer_create(const canter_program* program, const char* name,
                                                                 const void* contents, canter_private_buffer** buffer) {
  return guarded([&] {
    *required(buffer, "buffer") = nullptr;
    const canter::bundle::Model& model = *required(program, "program")->model;
    const canter::bundle::Variable& variable = model.variables()[model.find_variable(required(name, "name"))];
    const size_t bytes = buffer_bytes(variable.spec);
    if (model.device().info().shares_host_memory && !variable.is_mutable) {
      *buffer = new canter_private_buffer{canter::runtime::borrow_host_memory(contents, bytes)};
      return;
    }
    const auto memory = model.device().allocate(bytes);
    if (bytes > 0) model.device().upload(memory->handle(), required(contents, "contents"), bytes);
    *buffer = new canter_private_buffer{memory};
  });
}

// The memory lasts until the instances that have it are freed too.
extern "C" CANTER_API void canter_private_buffer_free(canter_private_buffer* buffer) { delete buffer; }

// An instance whose variables, in the program's order, are these buffers.
extern "C" CANTER_API canter_error* canter_private_instance_create(const canter_program* program,
                                                                   const canter_private_buffer* const* buffers,
                                                                   size_t count, canter_instance** instance) {
  return guarded([&] {
    *required(instance, "instance") = nullptr;
    std::vector<std::shared_ptr<canter::runtime::Buffer>> memory;
    for (const auto* buffer : list(buffers, count, "buffers")) memory.push_back(required(buffer, "buffer")->memory);
    *instance = new canter_instance(required(program, "program")->model, memory);
  });
}
