include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
find_program(CMAKE_INSTALL_NAME_TOOL NAMES true REQUIRED)  # Nothing is installed that needs it.
canter_zig(aarch64-macos.13.0)
