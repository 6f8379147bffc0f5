# Each NAME_test.cpp is a GoogleTest program. What they share is in testing/.
find_package(GTest REQUIRED)

file(GLOB_RECURSE shared_sources CONFIGURE_DEPENDS testing/*.cpp)
add_library(canter_testing STATIC ${shared_sources})
target_include_directories(canter_testing PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(canter_testing PUBLIC canter_api_pjrt canter_api_cli GTest::gtest)

set(settings CANTER_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
             VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT)
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE canter_testing GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT "${settings}" FAIL_REGULAR_EXPRESSION "Validation Error")
endforeach()
target_compile_definitions(pjrt_client_test PRIVATE CANTER_PLUGIN="$<TARGET_FILE:canter>")
add_dependencies(pjrt_client_test canter)
