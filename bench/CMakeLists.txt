# rocket_benchmark(NAME SOURCES ... [LIBRARIES ...]): the target bench_NAME, and the program of
# that name in the build's bench/ folder.
function(rocket_benchmark name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  rocket_program(bench_${name} FOLDER bench SOURCES ${arg_SOURCES}
                 LIBRARIES rocket_bench ${arg_LIBRARIES})
endfunction()

file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
