rocket_test(contract SOURCES contract_test.cc lending_test.cc rpc_test.cc verbs_test.cc
            LIBRARIES PkgConfig::rdma)
rocket_test(liveness SOURCES liveness_test.cc)
rocket_test(threads THREADED SOURCES threads_test.cc)
rocket_test(rocketnet SOURCES command_test.cc guard_test.cc settings_test.cc simulator_test.cc
            DEPENDS rocketnet_command)
