rocket_test(contract SOURCES allocation_test.cc contract_test.cc faults_test.cc lending_test.cc
            read_only_test.cc rpc_test.cc verbs_test.cc
            LIBRARIES PkgConfig::rdma)
rocket_test(ports SOURCES admission_test.cc credential_test.cc metrics_test.cc secret_test.cc
            tls_test.cc
            DEPENDS rocketnet_command)
rocket_test(liveness SOURCES fork_test.cc liveness_test.cc)
rocket_test(threads THREADED SOURCES threads_test.cc)
rocket_test(rocketnet SOURCES command_test.cc crowd_test.cc guard_test.cc settings_test.cc
            simulator_test.cc DEPENDS rocketnet_command remote_counter)
rocket_program(remote_counter FOLDER examples LIBRARIES Rocket::rocketnet
               SOURCES ${PROJECT_SOURCE_DIR}/docs/examples/remote_counter.cc)
