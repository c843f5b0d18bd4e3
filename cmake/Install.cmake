# The libraries and headers, and what CMake and pkg-config need to find them.

add_library(tilewright_plugin INTERFACE) # A plug-in needs only the header.
set(libraries tilewright_plugin tilewright_runtime tilewright_runtime_static)
set_target_properties(tilewright_plugin PROPERTIES EXPORT_NAME plugin)
set_target_properties(tilewright_runtime PROPERTIES EXPORT_NAME runtime)
set_target_properties(tilewright_runtime_static PROPERTIES EXPORT_NAME runtime_static)
if(TILEWRIGHT_RUNTIME_ONLY)
  install(FILES include/tilewright/plugin.h include/tilewright/runtime.h
    DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tilewright)
else()
  list(APPEND libraries tilewright)
  install(DIRECTORY include/tilewright TYPE INCLUDE)
endif()
install(TARGETS ${libraries} EXPORT tilewright INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)
install(EXPORT tilewright NAMESPACE tilewright:: FILE tilewright-targets.cmake
  DESTINATION ${package_dir})
include(CMakePackageConfigHelpers)
write_basic_package_version_file(tilewright-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tilewright-config.cmake ${PROJECT_BINARY_DIR}/tilewright-config-version.cmake
  DESTINATION ${package_dir})

file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tilewright.pc.in tilewright.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tilewright.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
