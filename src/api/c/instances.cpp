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
