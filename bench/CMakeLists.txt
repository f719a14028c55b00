pkg_check_modules(nfs REQUIRED IMPORTED_TARGET libnfs)

add_executable(nfs_load nfs_load.cc)
target_link_libraries(nfs_load PRIVATE casement_options CLI11::CLI11 nlohmann_json::nlohmann_json
  PkgConfig::nfs)
