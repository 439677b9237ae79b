add_library(resp_test_support STATIC clients.cc)
target_link_libraries(resp_test_support PUBLIC rocket_test_support)
target_precompile_headers(resp_test_support REUSE_FROM rocket_test_support)
set_source_files_properties(clients.cc PROPERTIES COMPILE_DEFINITIONS
                            ROCKET_TEST_REDIS_CLIENTS="${PROJECT_SOURCE_DIR}/build/redis-clients")

rocket_test(resp SOURCES server_test.cc LIBRARIES resp_test_support)

if(TARGET nessie_command)
  rocket_test(nessie_redis THREADED SOURCES gateway_test.cc differential_test.cc transaction_test.cc
              LIBRARIES resp_test_support DEPENDS nessie_command)
endif()
