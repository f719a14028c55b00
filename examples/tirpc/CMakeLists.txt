cmake_minimum_required(VERSION 3.25)
project(sort LANGUAGES C)

if(NOT TARGET casement::casement)
  find_package(casement REQUIRED)
endif()
find_program(RPCGEN rpcgen REQUIRED)

set(out ${CMAKE_CURRENT_BINARY_DIR})
set(stubs ${out}/sort.h ${out}/sort_xdr.c ${out}/sort_clnt.c ${out}/sort_svc.c)
add_custom_command(OUTPUT ${stubs}
  COMMAND ${CMAKE_COMMAND} -E rm -f ${stubs}
  COMMAND ${RPCGEN} -h -o ${out}/sort.h sort.x
  COMMAND ${RPCGEN} -c -o ${out}/sort_xdr.c sort.x
  COMMAND ${RPCGEN} -l -o ${out}/sort_clnt.c sort.x
  COMMAND ${RPCGEN} -m -o ${out}/sort_svc.c sort.x
  DEPENDS sort.x WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_library(sort_stubs STATIC ${stubs})
# Each program takes only its own stubs.
set_target_properties(sort_stubs PROPERTIES UNITY_BUILD OFF)
target_include_directories(sort_stubs SYSTEM PUBLIC ${out})
target_include_directories(sort_stubs PRIVATE
  $<TARGET_PROPERTY:casement::casement,INTERFACE_INCLUDE_DIRECTORIES>)

foreach(end client server)
  add_executable(sort-${end} ${end}.c)
  target_link_libraries(sort-${end} PRIVATE sort_stubs casement::casement)
endforeach()
