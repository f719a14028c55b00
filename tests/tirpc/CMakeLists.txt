casement_tests(tirpc process casement_tirpc casement_fabric sort_stubs)

# The example's two programs, as functions.
foreach(end client server)
  set(source ${PROJECT_SOURCE_DIR}/examples/tirpc/${end}.c)
  target_sources(tirpc_tests PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS main=sort_${end}_main
    COMPILE_OPTIONS "-Wall;-Wextra;-Werror" SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
endforeach()
