# libFuzzer targets for the readers. tests/fuzz/run builds and runs them.
function(canter_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

canter_fuzzer(bytecode canter_compiler_graph_reader canter_compiler_graph_legalize)
canter_fuzzer(text canter_compiler_graph_reader canter_compiler_graph_legalize)
canter_fuzzer(npy canter_compiler_graph_reader)
canter_fuzzer(bundle canter_runtime_model)
canter_fuzzer(safetensors canter_runtime_model)
