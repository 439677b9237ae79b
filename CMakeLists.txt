cmake_minimum_required(VERSION 3.22)
project(RocketSuite VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Libraries that move content over RDMA, TCP and shared memory")

option(ROCKET_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(ROCKET_BUILD_BENCH "Build the benchmarks" OFF)
option(ROCKET_BUILD_FUZZERS "Build the fuzz targets, and no other program (needs Clang)" OFF)
option(ROCKET_WERROR "Treat compiler warnings as errors" OFF)
set(ROCKET_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize= takes them")

include(tools/cmake/Targets.cmake)
include(tools/cmake/Dependencies.cmake)

add_subdirectory(src)
if(ROCKET_BUILD_FUZZERS)
  add_subdirectory(tests/fuzz)
else()
  add_subdirectory(tools)
  if(ROCKET_BUILD_TESTS)
    enable_testing()
    add_subdirectory(tests)
  endif()
  if(ROCKET_BUILD_BENCH)
    add_subdirectory(bench)
  endif()
endif()

include(tools/cmake/Install.cmake)
