# An object library, so that its symbols win even in a program that also links rdma-core.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(casement_fabric OBJECT ${sources})
target_link_libraries(casement_fabric PUBLIC casement_options)
target_precompile_headers(casement_fabric REUSE_FROM casement_headers)

add_subdirectory(self)
