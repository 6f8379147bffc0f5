# The static library of the stage in src/FOLDER: canter_runtime_cpu for runtime/cpu.
function(canter_stage_targets variable)
  list(TRANSFORM ARGN REPLACE / _)
  list(TRANSFORM ARGN PREPEND canter_)
  set(${variable} ${ARGN} PARENT_SCOPE)
endfunction()

# canter_stage(FOLDER DEPENDENCY...) makes a static library from src/FOLDER. A stage sees its own headers and those of
# its dependencies through a tree of links, so that an include against the grain fails to build.
function(canter_stage folder)
  canter_stage_targets(name ${folder})
  canter_stage_targets(dependencies ${ARGN})
  set(view ${PROJECT_BINARY_DIR}/include/${name})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${view}/${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${folder} ${view}/${folder} SYMBOLIC)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX /gloo/gloo.cpp$)  # A module of its own: see gloo.cmake.
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${view})
  target_link_libraries(${name} PUBLIC ${dependencies})
endfunction()

# canter_library(NAME STAGE...) makes a shared library with all of those stages. It needs only the C library, and
# exports only what exports.map lists.
function(canter_library name)
  canter_stage_targets(stages ${ARGN})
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
