cmake_minimum_required(VERSION 3.25)
project(casement VERSION 0.1.0 LANGUAGES C CXX)

option(CASEMENT_TESTS "Build the tests" OFF)
set(CASEMENT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

# Bottom to top: a folder includes only from folders before it.
foreach(folder core transport store rpc nfsd nvmf client cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(CASEMENT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
