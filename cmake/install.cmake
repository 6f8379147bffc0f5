# `cmake --install` gives the libraries, the header, the command, a CMake package and pkg-config files. The wheel takes
# only the component of that name.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/canter)
# Every path is relative, so that the installed tree can be moved.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})

function(canter_install target pc_name pc_library pc_description)
  install(TARGETS ${target} EXPORT canter INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/canter.pc.in ${pc_name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${pc_name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

canter_install(libcanter_runtime canter-runtime canter_runtime "Runs .canter files")
if(CANTER_COMPILER)
  canter_install(canter canter canter "Compiles and runs StableHLO")
  set_target_properties(canter_command PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS canter_command)
  install(TARGETS canter DESTINATION canter COMPONENT wheel EXCLUDE_FROM_ALL)
  install(DIRECTORY include DESTINATION canter COMPONENT wheel EXCLUDE_FROM_ALL)
endif()
if(TARGET canter_gloo)
  install(TARGETS canter_gloo LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  install(TARGETS canter_gloo LIBRARY DESTINATION canter COMPONENT wheel EXCLUDE_FROM_ALL)
endif()
install(DIRECTORY include/canter TYPE INCLUDE)
install(EXPORT canter NAMESPACE canter:: FILE canterConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(canterConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/canterConfigVersion.cmake DESTINATION ${package_folder})
