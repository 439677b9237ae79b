file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
rocket_test(bridge THREADED SOURCES ${sources} LIBRARIES stored_test_support resp_test_support
            DEPENDS rbmq)
