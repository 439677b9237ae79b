find_package(GTest REQUIRED)

# Tests spend their time in the libraries, and compile in half the time unoptimised.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc sim/*.cc)
add_library(rocket_test_support STATIC ${support_sources})
target_include_directories(rocket_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(rocket_test_support PUBLIC rocket_internal GTest::gtest fmt::fmt
                      PRIVATE OpenSSL::Crypto)
rocket_unity(rocket_test_support)
target_precompile_headers(rocket_test_support PRIVATE support/precompiled.h)
# Thousands of seeds run through the simulator.
set_source_files_properties(sim/memory_store.cc sim/sim_link.cc sim/timeline.cc PROPERTIES COMPILE_OPTIONS -O1
                            SKIP_PRECOMPILE_HEADERS ON)

# For `in_source`. The shared precompiled header allows a test no definitions of its own.
file(GENERATE OUTPUT source_folder CONTENT ${PROJECT_SOURCE_DIR})

# rocket_test(NAME [THREADED|HEAVY] [SHARDS n] SOURCES ... [LIBRARIES ...] [DEPENDS ...]): the program
# and the ctest test NAME_test. THREADED ones also run under the thread sanitizer, and HEAVY ones have
# a layer of their own. A long program is run in SHARDS, NAME_test.1 and so on, which start first.
# DEPENDS names the targets of the commands that it starts.
function(rocket_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "THREADED;HEAVY" "SHARDS" "SOURCES;LIBRARIES;DEPENDS")
  string(REGEX REPLACE "_test$" "" name ${name})
  set(name ${name}_test)
  rocket_program(${name} FOLDER tests SOURCES ${arg_SOURCES}
                 LIBRARIES rocket_test_support ${arg_LIBRARIES})
  set_target_properties(${name} PROPERTIES ROCKET_WHITE_BOX ON)
  target_precompile_headers(${name} REUSE_FROM rocket_test_support)
  if(arg_DEPENDS)
    add_dependencies(${name} ${arg_DEPENDS})
  endif()
  if(arg_SHARDS)
    foreach(shard RANGE 1 ${arg_SHARDS})
      math(EXPR index "${shard} - 1")
      add_test(NAME ${name}.${shard} COMMAND ${name})
      set_tests_properties(${name}.${shard} PROPERTIES COST 100
                           ENVIRONMENT "GTEST_TOTAL_SHARDS=${arg_SHARDS};GTEST_SHARD_INDEX=${index}")
      list(APPEND tests ${name}.${shard})
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${name})
    set(tests ${name})
  endif()
  if(arg_THREADED)
    set_tests_properties(${tests} PROPERTIES LABELS threaded)
  elseif(arg_HEAVY)
    set_tests_properties(${tests} PROPERTIES LABELS heavy)
  endif()
endfunction()

# rocket_model_test(NAME): the ctest test NAME_model_test, which checks this folder's spin models.
function(rocket_model_test name)
  if(ROCKET_SANITIZE)
    return()
  endif()
  add_test(NAME ${name}_model_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/model/check.sh)
  set_tests_properties(${name}_model_test PROPERTIES LABELS model)
  add_custom_target(${name}_model_test)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
list(FILTER suites EXCLUDE REGEX "/fuzz/CMakeLists.txt$")  # It has a build of its own.
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
