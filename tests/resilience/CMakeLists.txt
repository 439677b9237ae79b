find_package(nlohmann_json REQUIRED)

rocket_test(resilience_parts THREADED SOURCES code_test.cc condition_test.cc
            membership_test.cc LIBRARIES Rocket::nessie)
target_include_directories(resilience_parts_test PRIVATE ${PROJECT_SOURCE_DIR}/nessie)

rocket_test(resilience SHARDS 3 SOURCES store.cc failover_test.cc fencing_test.cc replacement_test.cc
            restart_test.cc disk_test.cc resize_test.cc shards_test.cc usage_test.cc
            LIBRARIES nessie_test_support resp_test_support
                      nlohmann_json::nlohmann_json
            DEPENDS nessie_command)
target_compile_definitions(resilience_test PRIVATE
                           ROLLING_RESTART_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/rolling_restart.sh")

rocket_test(resilience_simulation SHARDS 2 SOURCES ../nessie/simulated_store.cc
            simulated_restart_test.cc simulated_resize_test.cc LIBRARIES nessie_test_support)

rocket_model_test(resilience)
