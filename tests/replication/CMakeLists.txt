file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/process_test.cc$")
rocket_test(replication SOURCES ${sources} LIBRARIES stored_test_support)
rocket_test(replication_processes THREADED SOURCES process_test.cc
           LIBRARIES stored_test_support rocket_etcd DEPENDS rbmq)

if(NOT ROCKET_SANITIZE)
  add_test(NAME replication_model_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/model/check.sh)
  add_custom_target(replication_model_test)
endif()
