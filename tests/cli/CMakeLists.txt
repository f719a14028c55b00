casement_tests(cli process casement_cli casement_fabric)

# Each test_NAME function of the script is a test.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS commands)
file(STRINGS commands functions REGEX "^test_[a-z_]+\\(\\)")
foreach(function ${functions})
  string(REGEX REPLACE "^test_([a-z_]+).*" "\\1" name "${function}")
  add_test(NAME cli.${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/commands $<TARGET_FILE:casement> test_${name})
  set_tests_properties(cli.${name} PROPERTIES LABELS host TIMEOUT 300 SKIP_RETURN_CODE 77)
endforeach()
