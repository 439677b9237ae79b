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
foreach(name broker kafka native queue_state)
  rocket_fuzzer(${name} Rocket::rocketbufs rocket_internal fmt::fmt)
  target_include_directories(${name}_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/rocketbufs
                                                  ${PROJECT_SOURCE_DIR}/tests)
endforeach()
target_sources(kafka_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tests/kafka/memory_node.cc)

set(simulated_disk ${PROJECT_SOURCE_DIR}/tests/sim/disk.cc)
rocket_fuzzer(journal rocket_internal fmt::fmt)
target_sources(journal_fuzz PRIVATE ${simulated_disk})
target_include_directories(journal_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tests)

if(ROCKET_BUILD_NESSIE)
  foreach(name data_dir role_journal transaction)
    rocket_fuzzer(${name} Rocket::nessie)
    target_include_directories(${name}_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/nessie)
  endforeach()
  target_sources(data_dir_fuzz PRIVATE ${simulated_disk})
  target_include_directories(data_dir_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tests)
endif()
