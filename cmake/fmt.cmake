# The target canter_fmt. Distributions ship fmt only as a shared library, which a wheel cannot rely on, and its
# header-only mode is slow to compile. So its out-of-line functions are compiled here, once.
find_package(fmt 9 REQUIRED)
add_library(canter_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt.cpp)
get_target_property(fmt_include fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(canter_fmt SYSTEM PUBLIC ${fmt_include})
