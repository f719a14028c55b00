add_executable(volatile-disk ../lab/volatile_disk.cc)
target_link_libraries(volatile-disk PRIVATE casement_options)
# Without the project's options: it is loaded into a program that has no sanitizer.
add_library(no-sync MODULE ../lab/no_sync.cc)

casement_guest_test(disk-faults)
set_tests_properties(guest.disk-faults PROPERTIES
  ENVIRONMENT "LAB_VOLATILE_DISKS=1;LAB_DISK_SERVER=$<TARGET_FILE:volatile-disk>")

add_test(NAME guest.power-loss WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND ${PROJECT_SOURCE_DIR}/tests/guest/power-loss ${CASEMENT_GUEST_PROGRAM}
          $<TARGET_FILE:volatile-disk> $<TARGET_FILE:no-sync>)
set_tests_properties(guest.power-loss PROPERTIES LABELS guest TIMEOUT 2000 COST 60)
