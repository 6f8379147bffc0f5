# What differs between Linux, macOS and Windows. `other_systems` matches the folders of src/support/os/ to leave out.
if(WIN32)
  set(other_systems "posix|linux|macos")
  set(system_libraries api-ms-win-core-synch-l1-2-0 user32)
  add_compile_definitions(CANTER_BUILDING)
elseif(APPLE)
  set(other_systems "linux|windows")
  add_link_options(LINKER:-dead_strip)
  set(CMAKE_SHARED_LIBRARY_RUNTIME_C_FLAG -Wl,-rpath,)  # CMake knows of @rpath only when it runs on a Mac.
else()
  set(other_systems "macos|windows")
  set(system_libraries ${CMAKE_DL_LIBS})
  add_link_options(LINKER:--gc-sections LINKER:--build-id)
endif()

if(WIN32 OR APPLE)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-c++-static-destructors>)  # See no_destructors.c.
endif()

# The library exports only what exports.map lists. Worker threads never stop, so it must outlive a dlclose().
function(canter_link_for_linux name)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports})
  target_sources(${name} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/no_destructors.c)
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc LINKER:--version-script=${exports}
                      LINKER:--as-needed LINKER:-z,defs LINKER:-z,nodelete
                      LINKER:--wrap=__cxa_atexit,--wrap=atexit)
endfunction()
