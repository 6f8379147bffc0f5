# libFuzzer targets for the readers. tests/fuzz/run builds and runs them.
foreach(name bytecode npy text)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE canter_reader canter_passes)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
