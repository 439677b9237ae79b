if(NOT TARGET nessie_command)
  return()
endif()

file(GLOB simulated CONFIGURE_DEPENDS simulated_*.cc)
file(GLOB others CONFIGURE_DEPENDS *.cc)
list(REMOVE_ITEM others ${simulated})
rocket_test(tables SHARDS 3 SOURCES ../memory/measured_node.cc ../resilience/store.cc ${others}
            LIBRARIES nessie_test_support DEPENDS nessie_command)
rocket_test(tables_simulation SHARDS 2 SOURCES ${simulated} ../nessie/simulated_store.cc
            ../nessie/ring.cc LIBRARIES nessie_test_support)

rocket_model_test(tables)
