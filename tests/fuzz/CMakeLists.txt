# rocket_fuzzer(NAME [LIBRARY...]): fuzz/NAME_fuzz, from NAME_fuzz.cc.
function(rocket_fuzzer name)
  rocket_program(${name}_fuzz FOLDER fuzz SOURCES ${name}_fuzz.cc
                 LIBRARIES Rocket::rocketnet ${ARGN})
  target_include_directories(${name}_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src)
  set_target_properties(${name}_fuzz PROPERTIES ROCKET_WHITE_BOX ON)
  target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
endfunction()

rocket_fuzzer(frame)
rocket_fuzzer(link)
rocket_fuzzer(resp rocket_internal)

rocket_fuzzer(hls)
foreach(parser m3u8 master_playlist paths playlist playlist_writer stream_index uri)
  target_sources(hls_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/rocketbufs/streams/hls/${parser}.cc)
endforeach()
target_include_directories(hls_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/rocketbufs)
target_link_libraries(hls_fuzz PRIVATE fmt::fmt)
rocket_fuzzer(broker Rocket::rocketbufs)
target_include_directories(broker_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/rocketbufs)
