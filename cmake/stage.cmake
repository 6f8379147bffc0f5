# canter_stage(NAME DEPENDENCY...) makes the static library canter_NAME from src/NAME. A stage sees its own headers
# and those of its dependencies through a folder of links, so that an include against the grain fails to build.
function(canter_stage name)
  set(folder ${PROJECT_SOURCE_DIR}/src/${name})
  set(view ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${folder} ${view}/${name} SYMBOLIC)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    set(sources ${PROJECT_BINARY_DIR}/empty.cpp)
    file(TOUCH ${sources})
  endif()
  add_library(canter_${name} STATIC ${sources})
  target_include_directories(canter_${name} PUBLIC ${view})
  list(TRANSFORM ARGN PREPEND canter_)
  target_link_libraries(canter_${name} PUBLIC ${ARGN})
endfunction()

# canter_library(NAME STAGE...) makes a shared library with all of those stages. It needs only the C library, and
# exports only what exports.map lists.
function(canter_library name)
  list(TRANSFORM ARGN PREPEND canter_ OUTPUT_VARIABLE stages)
  add_library(${name} SHARED ${PROJECT_SOURCE_DIR}/cmake/no_destructors.c)
  foreach(stage ${stages})
    target_sources(${name} PRIVATE $<TARGET_OBJECTS:${stage}>)
  endforeach()
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports})
  target_link_libraries(${name} PRIVATE ${stages})
  target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  # Worker threads never stop, so the library must outlive a dlclose().
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc LINKER:--version-script=${exports}
                      LINKER:--as-needed LINKER:-z,defs LINKER:-z,nodelete
                      LINKER:--wrap=__cxa_atexit,--wrap=atexit)
endfunction()
