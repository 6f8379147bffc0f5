include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)
canter_manylinux(x86_64)
