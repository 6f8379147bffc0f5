// `call FILE FUNCTION [SIZE...]` reads the arguments' bytes from standard input, and writes the results' to standard
// output. There is a SIZE for each dimension of an argument that varies.
#include <canter/canter.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMostTensors = 16, kMostDimensions = 64 };

static void check(canter_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", canter_error_message(error));
  exit(1);
}

int main(int argc, char** argv) {
  canter_program* program;
  canter_instance* instance;
  const canter_function* function;
  canter_tensor arguments[kMostTensors], results[kMostTensors];
  int64_t shapes[2 * kMostTensors][kMostDimensions];
  int next_size = 3;
  if (argc < 3) return 2;
  check(canter_load(argv[1], NULL, 0, &program));
  check(canter_instance_create(program, &instance));
  check(canter_program_find(program, argv[2], NULL, 0, &function));
  if (function->parameter_count > kMostTensors || function->result_count > kMostTensors) return 2;
  for (size_t i = 0; i < function->parameter_count; ++i) {
    arguments[i] = function->parameters[i];
    for (int32_t axis = 0; axis < arguments[i].rank; ++axis) {
      const int64_t size = arguments[i].shape[axis];
      shapes[i][axis] = size < 0 && next_size < argc ? atoll(argv[next_size++]) : size;
    }
    arguments[i].shape = shapes[i];
    check(canter_tensor_allocate(&arguments[i]));
    if (fread(arguments[i].data, canter_tensor_bytes(&arguments[i]), 1, stdin) != 1) return 2;
  }
  for (size_t i = 0; i < function->result_count; ++i) {
    results[i] = function->results[i];
    results[i].shape = shapes[kMostTensors + i];
    check(canter_result_shape(function, arguments, function->parameter_count, i, shapes[kMostTensors + i]));
    check(canter_tensor_allocate(&results[i]));
  }
  check(canter_call(instance, function, arguments, function->parameter_count, results, function->result_count));
  for (size_t i = 0; i < function->result_count; ++i)
    fwrite(results[i].data, canter_tensor_bytes(&results[i]), 1, stdout);
  return 0;
}
