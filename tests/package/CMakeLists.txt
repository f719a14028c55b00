# These use the Release build that holds the guest's program, so that nothing is built twice.
cmake_path(GET CASEMENT_GUEST_PROGRAM PARENT_PATH release)
foreach(name contents find_package pkg_config fetch_content docs)
  add_test(NAME package.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${release} test_${name})
  set_tests_properties(package.${name} PROPERTIES LABELS host TIMEOUT 1200)
endforeach()
set_tests_properties(package.fetch_content PROPERTIES COST 60)

add_test(NAME package.debian COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/debian ${release})
set_tests_properties(package.debian PROPERTIES LABELS host TIMEOUT 600 SKIP_RETURN_CODE 77)
