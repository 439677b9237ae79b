# A sanitizer holds on to freed memory, which would look like a leak.
if(NOT ROCKET_SANITIZE)
  find_package(CURL REQUIRED)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  rocket_test(soak HEAVY SOURCES ${sources}
              LIBRARIES nessie_test_support resp_test_support
                        Rocket::rocketbufs ception CURL::libcurl
              DEPENDS nessie_command rbmq rocketstreams reception deception)
  target_include_directories(soak_test PRIVATE ${PROJECT_SOURCE_DIR}/libception)
  # Beside other tests, a run this short would still be warming up when its footprint is judged.
  set_tests_properties(soak_test PROPERTIES RUN_SERIAL ON)
endif()
