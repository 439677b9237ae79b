rocket_test(durability THREADED SOURCES restart_test.cc peers_test.cc damage_test.cc kill_test.cc
            LIBRARIES nessie_test_support DEPENDS nessie_command)
rocket_test(durability_simulation SOURCES ../nessie/simulated_store.cc power_failure_test.cc
            disk_faults_test.cc LIBRARIES nessie_test_support)
