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
  list(FILTER sources EXCLUDE REGEX "/support/os/(${other_systems})/")
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${view})
  target_link_libraries(${name} PUBLIC ${dependencies})
endfunction()

# canter_library(NAME STAGE...) makes a shared library with all of those stages. It needs only the system's libraries.
function(canter_library name)
  canter_stage_targets(stages ${ARGN})
  add_library(${name} SHARED)
  foreach(stage ${stages})
    target_sources(${name} PRIVATE $<TARGET_OBJECTS:${stage}>)
  endforeach()
  target_link_libraries(${name} PRIVATE ${stages})
  target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    canter_link_for_linux(${name})
  endif()
endfunction()
