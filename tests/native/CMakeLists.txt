rocket_program(rbmq_stored FOLDER examples SOURCES ${PROJECT_SOURCE_DIR}/docs/examples/rbmq_stored.cc
               LIBRARIES Rocket::rocketbufs)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
rocket_test(native THREADED SOURCES ${sources} LIBRARIES stored_test_support
            DEPENDS rbmq rbmq_stored)
