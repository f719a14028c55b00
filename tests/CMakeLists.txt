find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

casement_precompile(casement_test_headers <gtest/gtest.h> <gmock/gmock.h>)
# The headers are reusable only if compiled with the definitions that the tests get.
target_link_libraries(casement_test_headers PRIVATE GTest::gmock_main)

# casement_tests(NAME LABEL DEPENDENCY...): the current folder's sources, as the program NAME_tests.
# LABEL is the level: process, host or guest.
function(casement_tests name label)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE ${ARGN} casement_options GTest::gmock_main)
  target_precompile_headers(${name}_tests REUSE_FROM casement_test_headers)
  gtest_discover_tests(${name}_tests TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
    DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES LABELS ${label} TIMEOUT 900)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder ${folders})
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
