rocket_test(docs SOURCES pages_test.cc snippets_test.cc LIBRARIES Rocket::rocketbufs Rocket::nessie
            DEPENDS rocketnet_command rbmq rocketstreams nessie_command libception reception table_example)

rocket_program(table_example FOLDER tests SOURCES ${PROJECT_SOURCE_DIR}/docs/examples/table.cc
               LIBRARIES Rocket::nessie)
