file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/process_test.cc$")
rocket_test(replication SOURCES ${sources} LIBRARIES stored_test_support)
rocket_test(replication_processes THREADED SOURCES process_test.cc
           LIBRARIES stored_test_support rocket_etcd DEPENDS rbmq)

rocket_model_test(replication)
