# libcasement.so: the two public APIs, with all that they use inside it and hidden.
include(CMakePackageConfigHelpers)

add_library(casement_shared SHARED embedded.cc
  $<TARGET_OBJECTS:casement_client> $<TARGET_OBJECTS:casement_tirpc>)
add_library(casement::casement ALIAS casement_shared)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(casement_shared PROPERTIES
  OUTPUT_NAME casement EXPORT_NAME casement VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_options(casement_shared PRIVATE
  LINKER:--version-script=${exports} LINKER:--no-undefined LINKER:--as-needed)
target_link_libraries(casement_shared
  PRIVATE casement_client casement_tirpc PkgConfig::rdma PUBLIC PkgConfig::tirpc)
target_include_directories(casement_shared INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(casement_shared INTERFACE cxx_std_23)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/casement)
install(TARGETS casement_shared EXPORT casement)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/casement TYPE INCLUDE)
install(EXPORT casement NAMESPACE casement:: FILE casement-targets.cmake DESTINATION ${package})
write_basic_package_version_file(casement-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES casement-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/casement-config-version.cmake
  DESTINATION ${package})

# Relative to the file itself, so that `cmake --install --prefix` works.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR
  BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE to_headers)
configure_file(casement.pc.in casement.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/casement.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(CASEMENT_PROGRAM)
  include(program.cmake)
endif()
