casement_tests(bench process casement_cli casement_fabric)

add_test(NAME bench.command COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/command $<TARGET_FILE:casement>)
set_tests_properties(bench.command PROPERTIES LABELS host TIMEOUT 300)
