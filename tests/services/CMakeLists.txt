rocket_test(services SOURCES servers_test.cc units_test.cc DEPENDS nessie_command rbmq
            rocketstreams libception reception rocketnet_command)
