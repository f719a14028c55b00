# An object library, so that its operator new wins over the standard library's.
add_library(casement_allocations OBJECT counter.cc)
target_link_libraries(casement_allocations PUBLIC casement_options)
