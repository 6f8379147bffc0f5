# The runtime's tests as one program under ThreadSanitizer. It needs no compiler.
find_package(GTest REQUIRED)
add_executable(threads_test tests/cpp/runtime_test.cpp tests/cpp/launch_test.cpp tests/cpp/sharing_test.cpp
                            tests/cpp/testing/errors.cpp)
target_include_directories(threads_test PRIVATE tests/cpp)
target_link_libraries(threads_test PRIVATE canter_runtime_collectives canter_runtime_cpu GTest::gtest_main)
