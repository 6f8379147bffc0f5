# The target canter_llvm: LLVM's code generators for x86-64 and AArch64, linked statically.
find_program(LLVM_CONFIG NAMES llvm-config-22 llvm-config-21 llvm-config-20 llvm-config-19 llvm-config)
if(NOT LLVM_CONFIG)
  message(FATAL_ERROR "Canter needs LLVM 19 to 22 to build. Run ./dev setup, or install llvm-19-dev.")
endif()

function(llvm_config variable)
  execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE text OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(text UNIX_COMMAND "${text}")
  set(${variable} ${text} PARENT_SCOPE)
endfunction()

llvm_config(llvm_version --version)
if(llvm_version VERSION_LESS 19)
  message(FATAL_ERROR "Canter needs LLVM 19 to 22, but ${LLVM_CONFIG} is ${llvm_version}. Run ./dev setup.")
endif()
llvm_config(llvm_include --includedir)
llvm_config(llvm_libraries --link-static --libfiles x86codegen aarch64codegen)
# A cross build has the target's packages unpacked in a folder, at the paths that this machine's have.
list(TRANSFORM llvm_include PREPEND "${CANTER_TARGET_PACKAGES}")
list(TRANSFORM llvm_libraries PREPEND "${CANTER_TARGET_PACKAGES}")
find_library(ZLIB_STATIC libz.a REQUIRED)
find_library(ZSTD_STATIC libzstd.a REQUIRED)

add_library(canter_llvm INTERFACE)
target_include_directories(canter_llvm SYSTEM INTERFACE ${llvm_include})
target_link_libraries(canter_llvm INTERFACE ${llvm_libraries} ${ZLIB_STATIC} ${ZSTD_STATIC} ${CMAKE_DL_LIBS})
if(CANTER_OLD_GLIBC)
  target_sources(canter_llvm INTERFACE ${CMAKE_CURRENT_LIST_DIR}/old_glibc.c)
endif()
