add_library(nessie_test_support STATIC history.cc rig.cc)
target_include_directories(nessie_test_support PUBLIC ${PROJECT_SOURCE_DIR}/nessie)
target_link_libraries(nessie_test_support PUBLIC Rocket::nessie rocket_test_support)
rocket_unity(nessie_test_support)
target_precompile_headers(nessie_test_support REUSE_FROM rocket_test_support)

rocket_test(nessie SHARDS 2 SOURCES store_test.cc cost_test.cc failure_test.cc command_test.cc
            api_test.cc bounds_test.cc growth_test.cc loss_test.cc shards_test.cc
            LIBRARIES nessie_test_support DEPENDS nessie_command nessie_example)
rocket_test(nessie_simulation SHARDS 2 SOURCES simulation_test.cc shard_test.cc
            LIBRARIES nessie_test_support)
rocket_test(nessie_rights SOURCES raw_rights_test.cc rights_test.cc
            LIBRARIES nessie_test_support resp_test_support)
rocket_test(nessie_threads THREADED SOURCES threads_test.cc LIBRARIES nessie_test_support
            DEPENDS nessie_command)
rocket_test(nessie_ring SHARDS 2 SOURCES simulated_store.cc ring.cc ring_test.cc wiped_test.cc
            replica_store_test.cc coding_groups_test.cc failover_simulation_test.cc
            LIBRARIES nessie_test_support)

rocket_program(nessie_example FOLDER tests SOURCES ${PROJECT_SOURCE_DIR}/docs/examples/nessie.cc
               LIBRARIES Rocket::nessie)

rocket_model_test(nessie)
