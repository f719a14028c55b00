casement_tests(store process casement_store)
# See seams.h. _Znwm is operator new.
foreach(call fsync fdatasync syncfs pwrite pread name_to_handle_at getdents64 _Znwm)
  target_link_options(store_tests PRIVATE LINKER:--wrap=${call})
endforeach()
