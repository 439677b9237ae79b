if(NOT ROCKET_BUILD_ROCKETBUFS)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
rocket_test(rights SOURCES ${sources} ../streams/client.cc
            LIBRARIES kafka_test_support resp_test_support DEPENDS rbmq)
