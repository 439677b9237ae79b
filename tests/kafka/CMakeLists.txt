add_library(kafka_test_support STATIC raw_client.cc)
target_link_libraries(kafka_test_support PUBLIC stored_test_support)
target_precompile_headers(kafka_test_support REUSE_FROM rocket_test_support)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc memory_node.cc)
rocket_test(kafka THREADED SOURCES ${sources} LIBRARIES kafka_test_support DEPENDS rbmq)
