if(NOT ROCKET_BUILD_ROCKETBUFS)
  return()
endif()

enable_language(C)
rocket_program(stream_source FOLDER examples SOURCES ${PROJECT_SOURCE_DIR}/docs/examples/stream_source.c
               LIBRARIES Rocket::rocketbufs)
set_target_properties(stream_source PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF
                      COMPILE_OPTIONS "-Wall;-Wextra;-Wpedantic")
if(ROCKET_SANITIZE)  # The library needs the C++ half of the sanitizers.
  set_target_properties(stream_source PROPERTIES LINKER_LANGUAGE CXX)
endif()

rocket_test(streams THREADED SHARDS 2 LIBRARIES Rocket::rocketbufs DEPENDS rocketstreams stream_source
            SOURCES client.cc manager_test.cc hls_test.cc forms_test.cc rewriting_test.cc
                    failover_test.cc limits_test.cc command_test.cc encoders_test.cc)
target_compile_definitions(streams_test PRIVATE ROCKET_EXAMPLES="${PROJECT_SOURCE_DIR}/docs/examples")
