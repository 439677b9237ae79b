file(GLOB sources CONFIGURE_DEPENDS *.cc)
rocket_test(queues THREADED SOURCES ${sources} LIBRARIES stored_test_support DEPENDS rbmq)
