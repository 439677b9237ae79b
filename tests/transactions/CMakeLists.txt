if(NOT TARGET nessie_command)
  return()
endif()

rocket_test(transactions THREADED SOURCES transaction_test.cc dump_test.cc record_test.cc
            table_test.cc LIBRARIES nessie_test_support DEPENDS nessie_command transfer_example)
rocket_test(transactions_simulation SOURCES serial_history.cc simulated_client.cc simulation_test.cc
            LIBRARIES nessie_test_support)
rocket_test(transfers SOURCES transfers_test.cc ../resilience/store.cc
            LIBRARIES nessie_test_support resp_test_support
            DEPENDS nessie_command)

rocket_program(transfer_example FOLDER tests SOURCES ${PROJECT_SOURCE_DIR}/docs/examples/transfer.cc
               LIBRARIES Rocket::nessie)

rocket_model_test(transactions)
