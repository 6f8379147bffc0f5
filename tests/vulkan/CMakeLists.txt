add_executable(interpret interpret.cpp)
target_link_libraries(interpret PRIVATE canter_testing)

add_executable(shader_stats shader_stats.cpp)
target_link_libraries(shader_stats PRIVATE canter_runtime_vulkan)

# The layer that the tests in this folder put between Canter and the driver, and the manifest that the loader finds it by.
add_library(test_layer MODULE layer.cpp)
file(GENERATE OUTPUT test_layer.json CONTENT [[{
  "file_format_version": "1.2.0",
  "layer": {
    "name": "VK_LAYER_CANTER_test",
    "type": "GLOBAL",
    "library_path": "$<TARGET_FILE:test_layer>",
    "api_version": "1.3.0",
    "implementation_version": "1",
    "description": "Masks features and injects failures"
  }
}
]])
